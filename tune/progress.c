#include "tune/progress.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "measure/timing.h"

static volatile sig_atomic_t caught_signal;

static struct {
    double deadline;
    bool is_terminal;
    char subject[160];
    int shown_seconds;
} progress;

static void catch_signal(int number) {
    caught_signal = number;
}

void lowtri_progress_start(double deadline) {
    progress.deadline = deadline;
    progress.is_terminal = isatty(STDERR_FILENO);
    const struct sigaction action = {.sa_handler = catch_signal,
                                     .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

double lowtri_seconds_left(void) {
    return fmax(0, progress.deadline - lowtri_now());
}

int lowtri_caught_signal(void) {
    return caught_signal;
}

void lowtri_progress_end(void) {
    if (progress.is_terminal) (void)fputs("\r\033[K", stderr);
}

static void draw(void) {
    progress.shown_seconds = (int)ceil(lowtri_seconds_left());
    lowtri_progress_end();
    (void)fprintf(stderr, "%s: at most %d s left%s", progress.subject, progress.shown_seconds,
                  progress.is_terminal ? "" : "\n");
}

void lowtri_progress_step(int step, int step_count, const char *subject) {
    (void)snprintf(progress.subject, sizeof progress.subject, "[%d/%d] %s", step, step_count,
                   subject);
    draw();
}

bool lowtri_should_stop(void) {
    const double left = lowtri_seconds_left();
    if (progress.is_terminal && ceil(left) < progress.shown_seconds) draw();
    return caught_signal || left == 0;
}
