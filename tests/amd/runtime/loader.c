/* Loads libraries as Python does, calls the last one's use_rccl, and lists the files that are mapped.
 *
 *   loader [global:]LIBRARY... */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  void* library = NULL;
  for (int i = 1; i < argc; ++i) {
    const char prefix[] = "global:";
    const int global = strncmp(argv[i], prefix, strlen(prefix)) == 0;
    library = dlopen(argv[i] + (global ? strlen(prefix) : 0), RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
    if (library == NULL) {
      puts(dlerror());
      return 1;
    }
  }
  if (library != NULL) ((void (*)(void))dlsym(library, "use_rccl"))();

  FILE* maps = fopen("/proc/self/maps", "r");
  char line[4096];
  while (fgets(line, sizeof line, maps) != NULL) {
    if (strchr(line, '/') != NULL) printf("mapped %s", strchr(line, '/'));
  }
  return fclose(maps);
}
