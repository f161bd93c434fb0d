/* Stands in for libFuzzer in other builds: runs a target on each file in or under its arguments. */
#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

static int replayed;

static int replay(const char *path, const struct stat *status, int kind) {
    if (kind != FTW_F) return 0;
    uint8_t *bytes = malloc(status->st_size);
    const int file = open(path, O_RDONLY);
    REQUIRE(bytes && file >= 0 && read(file, bytes, status->st_size) == status->st_size);
    close(file);
    (void)fprintf(stderr, "%s\n", path);
    LLVMFuzzerTestOneInput(bytes, status->st_size);
    free(bytes);
    replayed++;
    return 0;
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) REQUIRE(argv[i][0] == '-' || ftw(argv[i], replay, 1) == 0);
    REQUIRE(replayed > 0);
    return 0;
}
