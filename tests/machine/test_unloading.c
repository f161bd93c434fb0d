/* Workers are still spinning when a call returns, so unloading must not take their code away. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *plugin = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    int (*run_plugin)(void) = plugin ? (int (*)(void))dlsym(plugin, "run_plugin") : NULL;
    if (!run_plugin || run_plugin() != 0 || dlclose(plugin) != 0) {
        puts("the plug-in did not run");
        return 1;
    }
    if (dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD)) return 0;
    puts("the plug-in was unloaded under its threads");
    return 1;
}
