/* From the bare verbs pointers that callers pass, to what we keep behind them. */
#ifndef RDMX_COMPAT_REGISTRY_H
#define RDMX_COMPAT_REGISTRY_H

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lock.h"

namespace rdmx_compat
{

/*
 * The one table of records of a type. The objects' own context fields would be quicker, but belong
 * to the caller. Each thread caches its lookups, so the usual one writes no shared memory.
 */
template <typename Record> class Registry
{
  public:
    __attribute__((always_inline)) static Record *find(const void *raw)
    {
        const Cached *entry = cache ? cache + place_of(raw) : nullptr;

        /* Relaxed will do: whoever hands this thread a reused address orders the removal before. */
        if (likely(entry) && likely(entry->raw == raw) &&
            likely(entry->removals == removals.load(std::memory_order_relaxed)))
            return entry->record;
        return look_up(raw);
    }

    static Record *add(const void *raw, std::unique_ptr<Record> record)
    {
        const std::lock_guard<std::mutex> guard(table().mutex);

        return (table().records[raw] = std::move(record)).get();
    }

    /* The caller destroys the record, outside the table's lock. Null if there is none. */
    static std::unique_ptr<Record> take(const void *raw)
    {
        const std::lock_guard<std::mutex> guard(table().mutex);
        auto node = table().records.extract(raw);

        removals.fetch_add(1, std::memory_order_relaxed);
        return node ? std::move(node.mapped()) : nullptr;
    }

    template <typename Predicate> static std::vector<const void *> select(Predicate wanted)
    {
        const std::lock_guard<std::mutex> guard(table().mutex);
        std::vector<const void *> keys;

        for (const auto &entry : table().records)
            if (wanted(*entry.second))
                keys.push_back(entry.first);
        return keys;
    }

  private:
    static constexpr unsigned cache_bits = 8;
    static constexpr uint32_t golden_ratio = 0x9e3779b9;

    struct alignas(32) Cached {
        const void *raw;
        Record *record;
        uint64_t removals;
    };

    struct Table {
        std::mutex mutex;
        std::unordered_map<const void *, std::unique_ptr<Record>> records;
    };

    /* Frees a thread's cache. Lookups that come later in its exit do without. */
    struct Owner {
        Owner()
        {
            cache = new Cached[size_t{1} << cache_bits]();
        }

        ~Owner()
        {
            delete[] std::exchange(cache, nullptr);
        }
    };

    static size_t place_of(const void *raw)
    {
        return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(raw)) * golden_ratio >>
               (32 - cache_bits);
    }

    __attribute__((cold, noinline)) static Record *look_up(const void *raw)
    {
        static thread_local const Owner owner;
        const std::lock_guard<std::mutex> guard(table().mutex);
        auto found = table().records.find(raw);

        if (found == table().records.end())
            return nullptr;
        if (cache)
            cache[place_of(raw)] = {raw, found->second.get(),
                                    removals.load(std::memory_order_relaxed)};
        return found->second.get();
    }

    /* Never destroyed, as these programs exit with threads still polling. */
    static Table &table()
    {
        static Table *const instance = new Table;

        return *instance;
    }

    /* On the heap, as the quickest model of thread-local storage has little room. */
    static inline thread_local Cached *cache = nullptr;
    alignas(64) static inline std::atomic<uint64_t> removals{0};
};

} // namespace rdmx_compat

#endif
