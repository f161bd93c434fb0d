#include "tune/progress.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>

#include "dispatch/os/tool_console.h"
#include "measure/timing/rounds.h"

static struct {
    double deadline;
    char subject[160];
    int shown_seconds;
} progress;

void lowtri_progress_start(double deadline) {
    progress.deadline = deadline;
    lowtri_catch_signal(SIGINT);
    lowtri_catch_signal(SIGTERM);
}

double lowtri_seconds_left(void) {
    return fmax(0, progress.deadline - lowtri_now());
}

static void draw(void) {
    char line[sizeof progress.subject + 32];
    progress.shown_seconds = (int)ceil(lowtri_seconds_left());
    (void)snprintf(line, sizeof line, "%s: at most %d s left", progress.subject,
                   progress.shown_seconds);
    lowtri_show_status(line);
}

void lowtri_progress_step(int step, int step_count, const char *subject) {
    (void)snprintf(progress.subject, sizeof progress.subject, "[%d/%d] %s", step, step_count,
                   subject);
    draw();
}

bool lowtri_should_stop(void) {
    const double left = lowtri_seconds_left();
    if (ceil(left) < progress.shown_seconds && lowtri_status_is_live()) draw();
    return lowtri_caught_signal() || left == 0;
}
