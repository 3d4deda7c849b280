# Turns CTest's JUnit report into lines of "passed|failed|skipped NAME": one for each case of a
# cmocka program, and one for any other test.

function report(result, name) {
    print result, name
    count[result]++
}

/<testcase / {
    split($0, field, "\"")
    test = field[2]
    outcome = /status="run"/ ? "passed" : /status="disabled"/ ? "skipped" : "failed"
    running = ""
    split("", count)
}

# CTest also calls a test skipped when its program is missing. That one stays a failure.
/<skipped message="SKIP_/ { outcome = "skipped" }

# cmocka repeats its failures and skips at the end, so only the first verdict after RUN counts.
sub(/.*\[ RUN      \] /, "") { running = test ": " $0 }
running && /\[       OK \]/ { report("passed", running); running = "" }
running && /\[  SKIPPED \]/ { report("skipped", running); running = "" }
running && /\[  FAILED  \]/ { report("failed", running); running = "" }

# A program can fail outside its cases: by a crash, a timeout or a leak found at exit.
/<\/testcase>/ && !count[outcome] && !(outcome == "passed" && count["skipped"]) {
    report(outcome, running ? running : test)
}
