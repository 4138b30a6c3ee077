/* The runtime's shared library. */
#include "arguments.h"
#include "runner.h"

#include <dlfcn.h>
#include <stdlib.h>

static void *library;
static const char *library_name;

void open_library(const char *const *usual) {
    const char *stated[] = {arguments.library, NULL};
    char *reasons = text_of("%s", "");
    for (const char *const *name = arguments.library != NULL ? stated : usual; *name != NULL; name++) {
        /* Some runtimes' plug-ins find the runtime's functions only among the global ones. */
        library = dlopen(*name, RTLD_NOW | RTLD_GLOBAL);
        if (library != NULL) {
            library_name = *name;
            free(reasons);
            return;
        }
        char *earlier = reasons;
        reasons = text_of("%s%s%s", earlier, earlier[0] != '\0' ? "; " : "", dlerror());
        free(earlier);
    }
    fail("the runtime's library does not load: %s", reasons);
}

void *find_call(const char *name) {
    void *call = dlsym(library, name);
    if (call == NULL) fail("%s has no function %s, so it is not a version that this runner knows", library_name, name);
    return call;
}
