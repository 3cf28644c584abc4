/* The devices, which resemble an H100, and the settings that change them. */
#include "driver.h"

Device devices[MAX_DEVICES];
int device_count, driver_version;
size_t device_memory;

/* By name, so that an attribute which the header in use lacks is left out. */
static const char defaults[] =
    "COMPUTE_CAPABILITY_MAJOR=9,COMPUTE_CAPABILITY_MINOR=0,MULTIPROCESSOR_COUNT=132,WARP_SIZE=32,"
    "MAX_THREADS_PER_BLOCK=1024,MAX_BLOCK_DIM_X=1024,MAX_BLOCK_DIM_Y=1024,MAX_BLOCK_DIM_Z=64,"
    "MAX_GRID_DIM_X=2147483647,MAX_GRID_DIM_Y=65535,MAX_GRID_DIM_Z=65535,"
    "MAX_THREADS_PER_MULTIPROCESSOR=2048,MAX_BLOCKS_PER_MULTIPROCESSOR=32,"
    "MAX_REGISTERS_PER_BLOCK=65536,MAX_REGISTERS_PER_MULTIPROCESSOR=65536,"
    "MAX_SHARED_MEMORY_PER_BLOCK=49152,MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=232448,"
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR=233472,RESERVED_SHARED_MEMORY_PER_BLOCK=1024,"
    "TOTAL_CONSTANT_MEMORY=65536,MAX_PITCH=2147483647,TEXTURE_ALIGNMENT=512,TEXTURE_PITCH_ALIGNMENT=32,"
    "SURFACE_ALIGNMENT=512,MAXIMUM_TEXTURE1D_WIDTH=131072,MAXIMUM_TEXTURE2D_WIDTH=131072,"
    "MAXIMUM_TEXTURE2D_HEIGHT=65536,MAXIMUM_TEXTURE3D_WIDTH=16384,MAXIMUM_TEXTURE3D_HEIGHT=16384,"
    "MAXIMUM_TEXTURE3D_DEPTH=16384,CLOCK_RATE=1980000,MEMORY_CLOCK_RATE=2619000,GLOBAL_MEMORY_BUS_WIDTH=5120,"
    "MAXIMUM_TEXTURE1D_LINEAR_WIDTH=268435456,MAXIMUM_TEXTURE2D_LINEAR_WIDTH=131072,"
    "MAXIMUM_TEXTURE2D_LINEAR_HEIGHT=65000,MAXIMUM_TEXTURE2D_LINEAR_PITCH=2097120,"
    "MAXIMUM_SURFACE1D_WIDTH=32768,MAXIMUM_SURFACE2D_WIDTH=131072,MAXIMUM_SURFACE2D_HEIGHT=65536,"
    "MAXIMUM_SURFACE3D_WIDTH=16384,MAXIMUM_SURFACE3D_HEIGHT=16384,MAXIMUM_SURFACE3D_DEPTH=16384,"
    "L2_CACHE_SIZE=52428800,MAX_PERSISTING_L2_CACHE_SIZE=32768000,ASYNC_ENGINE_COUNT=3,GPU_OVERLAP=1,"
    "ECC_ENABLED=1,CONCURRENT_KERNELS=1,UNIFIED_ADDRESSING=1,CAN_MAP_HOST_MEMORY=1,HOST_REGISTER_SUPPORTED=1,"
    "READ_ONLY_HOST_REGISTER_SUPPORTED=1,CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM=1,MANAGED_MEMORY=1,"
    "CONCURRENT_MANAGED_ACCESS=1,STREAM_PRIORITIES_SUPPORTED=1,COMPUTE_PREEMPTION_SUPPORTED=1,"
    "COOPERATIVE_LAUNCH=1,CLUSTER_LAUNCH=1,MEMORY_POOLS_SUPPORTED=1,MEMPOOL_SUPPORTED_HANDLE_TYPES=1,"
    "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED=1,HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED=1,"
    "TENSOR_MAP_ACCESS_SUPPORTED=1,IPC_EVENT_SUPPORTED=1";

static const struct {
    const char *name;
    int number;
} attributes[] = {
#define NAMED(name) {#name, CU_DEVICE_ATTRIBUTE_##name},
#include "attributes.inc"
};

static bool set_attribute(const char *name, int value, int only) {
    for (size_t i = 0; i < COUNT(attributes); i++) {
        if (strcmp(attributes[i].name, name)) continue;
        for (int device = 0; device < MAX_DEVICES; device++)
            if (only < 0 || only == device) devices[device].attributes[attributes[i].number] = value;
        return true;
    }
    return false;
}

static void set_attributes(const char *list, bool must_exist) {
    char name[100];
    for (int value, length; sscanf(list, "%99[^=]=%d%n", name, &value, &length) == 2; list += *list == ',') {
        if (!set_attribute(name, value, -1) && must_exist) violation("there is no device attribute %s", name);
        list += length;
    }
}

static const char *setting(const char *name, const char *otherwise) { return getenv(name) ?: otherwise; }

EXPORT __attribute__((constructor)) void fake_restore_settings(void) {
    LOCK();
    driver_version = atoi(setting("TEST_DRIVER_VERSION", "0")) ?: CUDA_VERSION;
    device_count = MIN(atoi(setting("TEST_DRIVER_DEVICES", "2")), MAX_DEVICES);
    device_memory = atoll(setting("TEST_DRIVER_MEMORY", "0")) ?: (size_t)80 << 30;
    for (int device = 0; device < MAX_DEVICES; device++) {
        memset(devices[device].attributes, 0, sizeof devices[device].attributes);
        ATTRIBUTE(device, PCI_BUS_ID) = device + 1;
    }
    set_attributes(defaults, false);
    set_attributes(setting("TEST_DRIVER_ATTRIBUTES", ""), true);
}

/* A negative number leaves its setting as it is. */
EXPORT void fake_configure(int version, int count, int64_t memory) {
    LOCK();
    if (version >= 0) driver_version = version;
    if (count >= 0) device_count = MIN(count, MAX_DEVICES);
    if (memory >= 0) device_memory = memory;
}

EXPORT bool fake_set_attribute(const char *name, int value, int device) {
    LOCK();
    return set_attribute(name, value, device);
}

int architecture(CUdevice device) {
    return 10 * ATTRIBUTE(device, COMPUTE_CAPABILITY_MAJOR) + ATTRIBUTE(device, COMPUTE_CAPABILITY_MINOR);
}

CUresult charge(CUdevice device, size_t size) {
    REQUIRE(size <= device_memory && devices[device].used <= device_memory - size, OUT_OF_MEMORY);
    devices[device].used += size;
    return CUDA_SUCCESS;
}

API(cuInit, unsigned flags) {
    ENTER(ANY_TIME);
    VALID(!flags);
    REQUIRE(device_count, NO_DEVICE);
    started = true;
    return CUDA_SUCCESS;
}

API(cuDriverGetVersion, int *version) {
    ENTER(ANY_TIME);
    GIVE(version, driver_version);
}

API(cuDeviceGetCount, int *count) {
    ENTER(STARTED);
    GIVE(count, device_count);
}

API(cuDeviceGet, CUdevice *device, int ordinal) {
    ENTER(STARTED);
    CHECK_DEVICE(ordinal);
    GIVE(device, ordinal);
}

API(cuDeviceGetName, char *name, int room, CUdevice device) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    VALID(name && room > 0);
    snprintf(name, room, "Test driver GPU %d", device);
    return CUDA_SUCCESS;
}

static CUresult get_uuid(CUuuid *uuid, CUdevice device) {
    CHECK_DEVICE(device);
    CUuuid value = {"dynacuda-tests-"};
    value.bytes[15] = '0' + device;
    GIVE(uuid, value);
}
API(cuDeviceGetUuid, CUuuid *uuid, CUdevice device) {
    ENTER(STARTED);
    return get_uuid(uuid, device);
}
API(cuDeviceGetUuid_v2, CUuuid *uuid, CUdevice device) {
    ENTER(STARTED);
    return get_uuid(uuid, device);
}

API(cuDeviceGetPCIBusId, char *text, int room, CUdevice device) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    VALID(text && room > 0);
    snprintf(text, room, "0000:%02X:00.0", ATTRIBUTE(device, PCI_BUS_ID));
    return CUDA_SUCCESS;
}

API(cuDeviceTotalMem_v2, size_t *bytes, CUdevice device) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    GIVE(bytes, device_memory);
}

API(cuDeviceGetAttribute, int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    VALID(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    GIVE(value, devices[device].attributes[attribute]);
}

API(cuDeviceCanAccessPeer, int *can, CUdevice device, CUdevice peer) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    CHECK_DEVICE(peer);
    GIVE(can, device != peer);
}
