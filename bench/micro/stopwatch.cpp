/* SPDX-License-Identifier: Apache-2.0 */
#include "stopwatch.h"

#include <benchmark/benchmark.h>

namespace
{

struct Recorder : benchmark::BenchmarkReporter {
    bool ReportContext(const Context &) override
    {
        return true;
    }

    void ReportRuns(const std::vector<Run> &runs) override
    {
        nanoseconds = runs.front().GetAdjustedRealTime();
    }

    double nanoseconds = 0; /* NOLINT(misc-non-private-member-variables-in-classes): a record */
};

} // namespace

double stopwatch_measure(const struct trial *trial, double seconds)
{
    auto body = [trial](benchmark::State &state) {
        trial->before(trial->arg);
        while (state.KeepRunningBatch(state.max_iterations))
            trial->run(trial->arg, state.max_iterations);
        trial->after(trial->arg, state.max_iterations);
    };
    Recorder recorder;

    /* NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it */
    benchmark::RegisterBenchmark("trial", body)->MinTime(seconds)->UseRealTime();
    benchmark::RunSpecifiedBenchmarks(&recorder);
    benchmark::ClearRegisteredBenchmarks();
    return recorder.nanoseconds;
}
