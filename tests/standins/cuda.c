/* A simulated libcuda.so.1. It cannot run PTX: it checks the order of the calls and adds two vectors on the CPU.
 * $STANDIN_CUDA holds a letter a GPU: 'o' works, 'b' is held by another process, 'w' computes wrongly. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, NOT_INITIALIZED = 3, UNAVAILABLE = 46, NO_DEVICE = 100, NO_CONTEXT = 201, BAD_PTX = 218, NOT_FOUND = 500 };
static const char *gpus, *current;

int cuInit(unsigned flags) {
  gpus = getenv("STANDIN_CUDA") ? getenv("STANDIN_CUDA") : "o";
  return *gpus ? OK : NO_DEVICE;
}
int cuGetErrorName(int code, const char **name) { return *name = code == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL, OK; }
int cuDeviceGetCount(int *count) { return gpus ? (*count = strlen(gpus), OK) : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, OK; }
int cuDevicePrimaryCtxRetain(const char **context, int device) {
  return *(*context = gpus + device) == 'b' ? UNAVAILABLE : OK;
}
int cuCtxSetCurrent(const char *context) { return current = context, OK; }
int cuCtxSynchronize(void) { return OK; }
int cuMemAlloc_v2(void **address, size_t size) { return current ? (*address = malloc(size), OK) : NO_CONTEXT; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), OK; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), OK; }
int cuModuleLoadData(const char **module, const char *ptx) { return strstr(*module = ptx, ".target") ? OK : BAD_PTX; }

int cuModuleGetFunction(const char **function, const char *module, const char *name) {
  char entry[80];
  snprintf(entry, sizeof entry, ".entry %s(", name);
  return (*function = strstr(module, entry)) ? OK : NOT_FOUND;
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz,
                   unsigned shared, void *stream, unsigned ***parameters, void *extra) {
  unsigned *a = *parameters[0], *b = *parameters[1], *sum = *parameters[2];
  for (unsigned i = 0; i < blocks * threads; i++) sum[i] = a[i] + b[i] + (*current == 'w' && i == 77);
  return OK;
}
