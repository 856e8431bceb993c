/* A driver for the real `cuda.bindings` to load, held to NVIDIA's header. Its memory is the host's. */

#include <cuda.h>
#include <stdlib.h>
#include <string.h>

/* Python sets this. A function is its module's PTX. */
void (*launched)(const char *ptx, int blocks, int threads, int shared, CUstream, void **values, int together);

static int depth;

#define NEEDS(condition) if (!(condition)) return CUDA_ERROR_INVALID_VALUE
#define DOES(work) NEEDS(depth); work; return CUDA_SUCCESS

CUresult cuInit(unsigned flags) { return flags; }
CUresult cuDeviceGet(CUdevice *device, int number) { return *device = number; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = (void *)&depth; return device; }
CUresult cuCtxPushCurrent(CUcontext context) { NEEDS(context == (void *)&depth); depth++; return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { DOES(depth--); }
CUresult cuCtxGetCurrent(CUcontext *context) { *context = depth ? (void *)&depth : NULL; return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { DOES(*device = 0); }
CUresult cuCtxSynchronize(void) { DOES(); }
CUresult cuStreamSynchronize(CUstream stream) { DOES(); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { DOES(free((void *)address)); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t n, CUstream stream) { DOES(memset((void *)to, byte, n)); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n, CUstream stream) { DOES(memcpy((void *)to, from, n)); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream stream) { DOES(memcpy(to, (void *)from, n)); }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { DOES(*module = (CUmodule)strdup(image)); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 4
        : attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 65536
        : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    NEEDS(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && address);
    DOES(*(int *)value = 0);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t n, CUstream stream) {
    if (n >> 30) return CUDA_ERROR_OUT_OF_MEMORY;
    DOES(*address = (CUdeviceptr)malloc(n));
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    NEEDS(strstr((char *)module, name));
    DOES(*function = (CUfunction)module);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    DOES(NEEDS(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value == 65536));
}

#define LAUNCH CUfunction f, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty, unsigned tz, \
    unsigned shared, CUstream stream, void **values
#define RUNS(together) NEEDS(y * z * ty * tz == 1); DOES(launched((char *)f, x, tx, shared, stream, values, together))

CUresult cuLaunchKernel(LAUNCH, void **extra) { NEEDS(!extra); RUNS(0); }
CUresult cuLaunchCooperativeKernel(LAUNCH) { RUNS(1); }

/* The header gives some functions a newer name, but the bindings ask for the plain one. */
#define OFFER(function) if (!strcmp(name, #function)) *found = function

CUresult cuGetProcAddress(const char *name, void **found, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
    *found = NULL;
    OFFER(cuInit); OFFER(cuDeviceGet); OFFER(cuDeviceGetAttribute); OFFER(cuDevicePrimaryCtxRetain);
    OFFER(cuCtxPushCurrent); OFFER(cuCtxPopCurrent); OFFER(cuCtxGetCurrent); OFFER(cuCtxGetDevice);
    OFFER(cuCtxSynchronize); OFFER(cuStreamSynchronize); OFFER(cuPointerGetAttribute);
    OFFER(cuMemAllocAsync); OFFER(cuMemFreeAsync); OFFER(cuMemsetD8Async);
    OFFER(cuMemcpyHtoDAsync); OFFER(cuMemcpyDtoHAsync);
    OFFER(cuModuleLoadData); OFFER(cuModuleGetFunction); OFFER(cuFuncSetAttribute);
    OFFER(cuLaunchKernel); OFFER(cuLaunchCooperativeKernel);
    return CUDA_SUCCESS;
}
