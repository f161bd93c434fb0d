/* The CPU time that Linux control groups allow this process. hwloc does not read it. */
#ifndef LOWTRI_DISPATCH_OS_QUOTA_H
#define LOWTRI_DISPATCH_OS_QUOTA_H

/* In CPUs: the least over cgroup v1, v2 and their parents, or infinity. `root` goes before every
 * path, and is "" outside tests. */
double lowtri_cpu_quota(const char *root);

#endif
