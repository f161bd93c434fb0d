#include "dispatch/os/clock.h"

#include <math.h>
#include <time.h>

#ifdef __APPLE__
#define STEADY_CLOCK CLOCK_UPTIME_RAW /* its CLOCK_MONOTONIC counts whole microseconds */
#else
#define STEADY_CLOCK CLOCK_MONOTONIC
#endif

int64_t lowtri_nanoseconds(void) {
    struct timespec time;
    clock_gettime(STEADY_CLOCK, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

void lowtri_sleep(double seconds) {
    nanosleep(&(struct timespec){(time_t)seconds, (long)(1e9 * fmod(seconds, 1))}, NULL);
}
