/* How a call would scale on ideal cores. Its plan for that many workers is timed a task at a time
 * on one thread, and those times are scheduled. Memory, caches and barriers are taken to be free.
 */
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "bench/tuning/rows.h"

namespace {

constexpr int REPEATS = 7, SERVER_WORKERS = 64, HUGE_PAGE = 2 << 20;

enum Pass { FORWARD, BACKWARD, APPEND };

struct Call {
    const char *name;
    Pass pass;
    lowtri_context *context;
    Workload data;
    lowtri_gradients gradients{};
    lowtri_append append{};
};

/* The least that each step has taken. A negative time is never a task's, and ends a phase. */
struct Timeline {
    int64_t workers;
    double serial = INFINITY;
    std::vector<double> seconds{};
    size_t next = 0;

    void note(double taken) {
        if (next == seconds.size()) seconds.push_back(taken);
        seconds[next] = std::min(seconds[next], taken);
        next++;
    }
};

/* In whole huge pages, or the tasks on its ends would meet smaller pages than the others. */
std::shared_ptr<char> allocate(size_t bytes) {
    void *memory = std::aligned_alloc(HUGE_PAGE, (bytes / HUGE_PAGE + 1) * HUGE_PAGE);
    if (!memory) throw std::bad_alloc();
    return {static_cast<char *>(memory), std::free};
}

size_t plan_bytes(const Call &call, int64_t workers) {
    size_t bytes = 0;
    if (call.pass == FORWARD)
        must(lowtri_plan_size, call.context, &call.data.call, workers, &bytes);
    if (call.pass == BACKWARD)
        must(lowtri_backward_plan_size, call.context, &call.data.call, &call.gradients, workers,
             &bytes);
    return bytes;
}

void time_plan(Call &call, Timeline &line, void *memory, size_t bytes) {
    lowtri_workload_rotate(&call.data, &call.data.call);
    lowtri_plan *plan = nullptr;
    double start = lowtri_now();
    if (call.pass == BACKWARD)
        must(lowtri_backward_plan_init, call.context, &call.data.call, &call.gradients,
             line.workers, memory, bytes, &plan);
    else
        must(lowtri_plan_init, call.context, &call.data.call, line.workers, memory, bytes, &plan);
    line.serial = std::min(line.serial, lowtri_now() - start);
    for (int64_t phase = 0; phase < lowtri_plan_phases(plan); phase++) {
        for (int64_t task = 0; task < lowtri_plan_tasks(plan, phase); task++) {
            start = lowtri_now();
            lowtri_plan_run(plan, phase, task, 0);
            line.note(lowtri_now() - start);
        }
        line.note(-1);
    }
}

struct Stopwatch {
    Timeline &line;
    double parallel_seconds;
};

void time_each(void *host, int64_t count, lowtri_body *body, void *work) {
    Stopwatch &watch = *static_cast<Stopwatch *>(host);
    const double first = lowtri_now();
    for (int64_t i = 0; i < count; i++) {
        const double start = lowtri_now();
        body(work, i);
        watch.line.note(lowtri_now() - start);
    }
    watch.line.note(-1);
    watch.parallel_seconds = lowtri_now() - first;
}

void time_append(const Call &call, Timeline &line) {
    Stopwatch watch{line, 0};
    const lowtri_runner runner{sizeof runner, time_each, &watch, line.workers};
    const double start = lowtri_now();
    must(lowtri_cache_append_on, call.context, &call.append, &runner);
    line.serial = std::min(line.serial, lowtri_now() - start - watch.parallel_seconds);
}

/* Where the time of a schedule goes. The last three add up to its idle share. */
struct Schedule {
    double seconds, work;
    int64_t tasks;
    double in_serial, in_long_tasks, in_uneven_ends;
};

/* Each task goes to the worker that is free first. */
Schedule schedule_of(const Timeline &line) {
    const auto workers = double(line.workers);
    Schedule schedule{line.serial, line.serial, 0, line.serial * (workers - 1) / workers, 0, 0};
    for (auto task = line.seconds.begin(); task != line.seconds.end(); task++) {
        double ends[SERVER_WORKERS] = {}, work = 0, longest = 0, last = 0;
        for (; *task >= 0; task++, schedule.tasks++) {
            last = std::max(last, *std::min_element(ends, ends + line.workers) += *task);
            work += *task;
            longest = std::max(longest, *task);
        }
        schedule.seconds += last;
        schedule.work += work;
        schedule.in_long_tasks += std::max(longest - work / workers, 0.0);
        schedule.in_uneven_ends += last - std::max(longest, work / workers);
    }
    return schedule;
}

const char *limit_of(const Schedule &schedule) {
    if (schedule.in_serial > std::max(schedule.in_long_tasks, schedule.in_uneven_ends))
        return "planning";
    return schedule.in_long_tasks > schedule.in_uneven_ends ? "its longest task" : "uneven ends";
}

double time_real_call(Call &call, int threads) {
    lowtri_workload_rotate(&call.data, &call.data.call);
    call.data.call.threads = threads;
    const lowtri_runner alone{sizeof alone, time_each, nullptr, 1};
    const double start = lowtri_now();
    if (call.pass == FORWARD)
        must(lowtri_attend, call.context, &call.data.call);
    else if (call.pass == BACKWARD)
        must(lowtri_backward, call.context, &call.data.call, &call.gradients);
    else if (threads == 1)
        must(lowtri_cache_append_on, call.context, &call.append, &alone);
    else
        must(lowtri_cache_append, call.context, &call.append);
    return lowtri_now() - start;
}

/* The plans for one worker, for the real threads and for a server take turns with real calls. */
void print_model(Call &call) {
    const int threads = std::min(lowtri_context_threads(call.context), SERVER_WORKERS);
    Timeline lines[] = {{1}, {threads}, {SERVER_WORKERS}};
    size_t bytes = 0;
    for (const Timeline &line : lines) bytes = std::max(bytes, plan_bytes(call, line.workers));
    const auto memory = allocate(bytes);
    double alone = INFINITY, together = INFINITY;
    for (int run = 0; run < REPEATS; run++) {
        for (Timeline &line : lines) {
            line.next = 0;
            if (call.pass == APPEND)
                time_append(call, line);
            else
                time_plan(call, line, memory.get(), bytes);
        }
        alone = std::min(alone, time_real_call(call, 1));
        together = std::min(together, time_real_call(call, threads));
    }
    const Schedule one = schedule_of(lines[0]), real = schedule_of(lines[1]),
                   server = schedule_of(lines[2]);
    printf("  %-24s %6.2fx %6.2fx %6lld %6.1fx %4.0f%% %6.2fx %7.2f  %s\n", call.name,
           one.seconds / real.seconds, alone / together, (long long)server.tasks,
           one.seconds / server.seconds, 100 * server.work / server.seconds / SERVER_WORKERS,
           server.work / one.work, 1e6 * lines[2].serial, limit_of(server));
}

void print_backward(Call &call) {
    lowtri_attention &forward = call.data.call;
    const size_t rows = forward.heads * forward.queries, row_bytes = forward.width * sizeof(float);
    const size_t cache_bytes = forward.kv_heads * forward.keys * row_bytes;
    const auto memory = allocate(rows * (row_bytes + sizeof(float)) + 2 * cache_bytes);
    call.gradients.size = sizeof call.gradients;
    call.gradients.d_out = forward.q;
    call.gradients.d_k.data = memory.get();
    call.gradients.d_v.data = memory.get() + cache_bytes;
    call.gradients.d_q.data = memory.get() + 2 * cache_bytes;
    forward.lse = reinterpret_cast<float *>(memory.get() + 2 * cache_bytes + rows * row_bytes);
    must(lowtri_attend, call.context, &forward);
    print_model(call);
}

/* The workload's K and V are the new tokens of an f16 cache. */
void print_append(Call &call) {
    const lowtri_attention &source = call.data.call;
    const size_t bytes = source.kv_heads * source.keys * lowtri_row_bytes(LOWTRI_F16, source.width);
    const auto caches = allocate(2 * bytes);
    const auto length = int32_t(source.keys);
    lowtri_append &append = call.append;
    append.size = sizeof append;
    append.batch = 1;
    append.kv_heads = source.kv_heads;
    append.tokens = append.keys = length;
    append.width = source.width;
    append.k = source.k;
    append.v = source.v;
    append.k_cache.data = caches.get();
    append.v_cache.data = caches.get() + bytes;
    append.k_cache.type = append.v_cache.type = LOWTRI_F16;
    append.cache_lens = &length;
    print_model(call);
}

} // namespace

void bench_scaling_model(lowtri_context *context) {
    static const struct {
        const char *name;
        Pass pass;
        int64_t heads, kv_heads, width, queries, keys;
    } rows[] = {
        {"prefill, 32/8, 512", FORWARD, 32, 8, 128, 512, 512},
        {"prefill, 32/8, 2048", FORWARD, 32, 8, 128, 2048, 2048},
        {"prefill, 9/3, 512", FORWARD, 9, 3, 64, 512, 512},
        {"backward, 1b-1k", BACKWARD, 32, 8, 64, 1024, 1024},
        {"backward, 9/3, 2048", BACKWARD, 9, 3, 64, 2048, 2048},
        {"append, 8 heads, 1024", APPEND, 8, 8, 128, 1024, 1024},
        {"decode, 32/8, 8192", FORWARD, 32, 8, 128, 1, 8192},
        {"decode, 8/1, 8192", FORWARD, 8, 1, 128, 1, 8192},
    };
    printf(
        "  All is modelled but for \"measured\", which has the %d threads of the column before.\n",
        lowtri_context_threads(context));
    printf(
        "  %-24s %7s %7s | on %d workers: tasks, speedup, busy, work, serial microseconds, limit\n",
        "", "model", "measured", SERVER_WORKERS);
    for (const auto &row : rows) {
        shape of = lowtri_suite_row("8b-2k");
        of.heads = row.heads;
        of.kv_heads = row.kv_heads;
        of.queries = row.queries;
        of.keys = row.keys;
        of.width = of.value_width = row.width;
        Call call{row.name, row.pass, context, {context, of}};
        (row.pass == BACKWARD ? print_backward
         : row.pass == APPEND ? print_append
                              : print_model)(call);
    }
}
