/* In LD_AUDIT, this hides from the dynamic loader each HIP runtime that is not in a wheel. */
#define _GNU_SOURCE
#include <link.h>
#include <string.h>

unsigned la_version(unsigned version) { return version; }

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
  (void)cookie;
  (void)flag;
  const int hidden = strstr(name, "/libamdhip64") != NULL && strstr(name, "/site-packages/") == NULL;
  return hidden ? NULL : (char*)name;
}
