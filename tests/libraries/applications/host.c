// Loads the plugin that PLUGIN names, as an interpreter would. With UPGRADE set, the plugin's file is removed
// once it is loaded.

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// As daemons do. Then nobody can learn how a child ended.
void host_ignores_children(void) { signal(SIGCHLD, SIG_IGN); }

int main(void) {
    FILE *log = fopen(getenv("STANDIN_LOG"), "a");
    fprintf(log, "%d application main\n", getpid());
    fclose(log);
    void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW | RTLD_LOCAL);
    if (!plugin) return fputs(dlerror(), stderr), 1;
    if (getenv("UPGRADE")) unlink(getenv("PLUGIN"));
    ((void (*)(void))dlsym(plugin, "plugin_multiply"))();
}
