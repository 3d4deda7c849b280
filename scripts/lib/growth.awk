# Usage: awk -f growth.awk BASELINE DESCRIPTION
#
# Prints abidw's DESCRIPTION without the two ways in which a struct may grow: into the fields that
# BASELINE calls reserved, and past its end if it starts with `size`. A suppression would not do,
# as abidiff then overlooks every other change to that struct.

function attribute(name) {
    if (!match($0, " " name "='[^']*'"))
        return ""
    return substr($0, RSTART + length(name) + 3, RLENGTH - length(name) - 4)
}

function is_spare(at,    i) {
    if (type in extensible && at >= bits[type])
        return 1
    for (i = 1; i <= count[type]; i++)
        if (at >= start[type, i] && at < (i < count[type] ? start[type, i + 1] : bits[type]))
            return field[type, i] ~ /^reserved/
    return 0
}

/<class-decl .*[^\/]>$/ { type = attribute("name"); in_struct = type ~ /^rdmx_/ }
/<\/class-decl>/ { in_struct = 0 }
in_struct && /<data-member / { offset = attribute("layout-offset-in-bits") + 0 }

NR == FNR {
    if (in_struct && /<class-decl /) {
        bits[type] = attribute("size-in-bits") + 0
        count[type] = 0
    } else if (in_struct && /<var-decl /) {
        start[type, ++count[type]] = offset
        field[type, count[type]] = attribute("name")
        if (attribute("name") !~ /^reserved/)
            used[type, attribute("name")] = 1
        if (offset == 0 && attribute("name") == "size")
            extensible[type] = 1
    }
    next
}

in_struct && /<class-decl / && type in extensible && attribute("size-in-bits") + 0 > bits[type] {
    sub(/size-in-bits='[0-9]+'/, "size-in-bits='" bits[type] "'")
}
# A member takes three lines, with its name on the second. An old one that has moved stays in sight.
in_struct && /<data-member / {
    member = $0
    getline
    hidden = is_spare(offset) && !((type, attribute("name")) in used)
    member = member "\n" $0
    getline
    if (!hidden)
        print member "\n" $0
    next
}
{ print }
