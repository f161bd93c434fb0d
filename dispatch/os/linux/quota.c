/* The least quota over cgroup v1, v2 and their parents. hwloc does not read it. */
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/os/cpu.h"

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return NULL;
    return fopen(path, "re");
}

/* The first two numbers of a file. What is absent, or a word such as "max", reads as zero. */
static void read_numbers(const char *folder, const char *name, long long numbers[2]) {
    char text[64] = "", *rest = NULL;
    FILE *file = open_in(folder, name);
    if (file) {
        if (!fgets(text, sizeof text, file)) text[0] = '\0';
        (void)fclose(file);
    }
    numbers[0] = strtoll(text, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static double quota_of_group(const char *folder, bool is_v2) {
    long long limit[2], period[2];
    read_numbers(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", limit);
    if (is_v2)
        period[0] = limit[1];
    else
        read_numbers(folder, "cpu.cfs_period_us", period);
    return limit[0] > 0 && period[0] > 0 ? (double)limit[0] / (double)period[0] : INFINITY;
}

static bool lists_cpu(char *names) {
    while (names) {
        if (strcmp(strsep(&names, ",\n"), "cpu") == 0) return true;
    }
    return false;
}

/* Lines read "id:controllers:path", with no controllers for v2. */
static bool find_own_group(const char *root, bool is_v2, char group[PATH_MAX]) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file) return false;
    char line[PATH_MAX];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        found = rest && (is_v2 ? !*controllers : lists_cpu(controllers));
        if (found) (void)snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    (void)fclose(file);
    return found;
}

/* mountinfo writes a space or a backslash, which systemd's names hold, as \ooo. */
static char *unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from; to++) {
        if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return text;
}

/* A mount shows the hierarchy from `top` down; in a container, that is the container's group. */
static double quota_under_mount(const char *root, const char *mount_point, const char *top,
                                bool is_v2) {
    char group[PATH_MAX], folder[PATH_MAX];
    if (!find_own_group(root, is_v2, group)) return INFINITY;
    const size_t hidden = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (strncmp(group, top, hidden) != 0 || (group[hidden] && group[hidden] != '/') ||
        snprintf(folder, sizeof folder, "%s%s%s", root, mount_point, group + hidden) >= PATH_MAX)
        return INFINITY;

    char *below_mount = folder + strlen(root) + strlen(mount_point);
    double quota = quota_of_group(folder, is_v2);
    for (char *slash; (slash = strrchr(below_mount, '/'));) {
        *slash = '\0';
        quota = fmin(quota, quota_of_group(folder, is_v2));
    }
    return quota;
}

/* Lines read "id parent device top mount-point options... - type source controllers". */
static double quota_of_mount(const char *root, char *line) {
    char *tail = strstr(line, " - cgroup");
    if (!tail) return INFINITY;
    *tail = '\0';
    tail += strlen(" - ");
    const bool is_v2 = strcmp(strsep(&tail, " "), "cgroup2") == 0;
    strsep(&tail, " ");
    if (!is_v2 && !lists_cpu(tail)) return INFINITY;

    for (int field = 0; field < 3; field++) strsep(&line, " ");
    char *top = strsep(&line, " "), *mount_point = strsep(&line, " ");
    if (!top || !mount_point) return INFINITY;
    return quota_under_mount(root, unescape(mount_point), unescape(top), is_v2);
}

double lowtri_cpu_quota(const char *root) {
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    if (!mounts) return INFINITY;
    double quota = INFINITY;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, mounts)) quota = fmin(quota, quota_of_mount(root, line));
    (void)fclose(mounts);
    return quota;
}
