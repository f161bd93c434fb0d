#include "dispatch/os/cpu.h"

#include <math.h>
#include <windows.h>

/* A job's hard cap is in hundredths of a percent of the whole machine. */
double lowtri_cpu_quota(const char *root) {
    (void)root;
    const DWORD capped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job = {0};
    if (!QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &job, sizeof job,
                                   NULL) ||
        (job.ControlFlags & capped) != capped)
        return INFINITY;
    return job.CpuRate / 1e4 * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

const char *lowtri_unusable_hwloc_component(void) {
    return NULL;
}

/* hwloc numbers CPUs as if every group were full. */
int lowtri_current_cpu(void) {
    PROCESSOR_NUMBER cpu;
    GetCurrentProcessorNumberEx(&cpu);
    return cpu.Group * MAXIMUM_PROC_PER_GROUP + cpu.Number;
}

uint64_t lowtri_affinity_hash(void) {
    GROUP_AFFINITY affinity;
    if (!GetThreadGroupAffinity(GetCurrentThread(), &affinity)) return 0;
    return affinity.Mask * 0x9e3779b97f4a7c15 + affinity.Group;
}

lowtri_function *lowtri_openmp_function(const char *name) {
    (void)name;
    return NULL;
}

/* Windows gives a thread room for them when it first uses one. */
bool lowtri_request_tiles(void) {
    return true;
}
