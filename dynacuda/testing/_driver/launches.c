/* Checks a launch, works out what it accesses, and logs it. Nothing is run. */
#include "driver.h"

/* Mirrored in _controls.py. Followed by the name, then each argument as a 32-bit size and its bytes. */
typedef struct {
    uint64_t size, stream;
    uint32_t grid[3], block[3], shared, attribute_count, name_size, argument_count;
    struct {
        uint32_t id, words[3];
    } attributes[8];
    char tail[];
} Launch;

typedef struct {
    char *kernel;
    size_t position;
} Read;

static Launch *history[4096];
static uint64_t launch_count;
static Read *reads;
static size_t read_count;

static bool is_read(const char *kernel, size_t position) {
    for (Read *read = reads; read < reads + read_count; read++)
        if (read->position == position && !strcmp(read->kernel, kernel)) return true;
    return false;
}

static void log_launch(const Work *work, Stream *stream) {
    Launch **slot = &history[launch_count++ % COUNT(history)];
    *slot = memcpy(realloc(*slot, work->size), work->data, work->size);
    (*slot)->stream = (uintptr_t)(stream->legacy   ? CU_STREAM_LEGACY
                                  : stream->thread ? CU_STREAM_PER_THREAD
                                                   : stream->object.handle);
}

static CUresult check_shape(const CUlaunchConfig *c, const Function *function, CUdevice device) {
    unsigned grid[] = {c->gridDimX, c->gridDimY, c->gridDimZ},
             block[] = {c->blockDimX, c->blockDimY, c->blockDimZ};
    for (int axis = 0; axis < 3; axis++) {
        VALID(grid[axis] && grid[axis] <= (unsigned)(&ATTRIBUTE(device, MAX_GRID_DIM_X))[axis]);
        VALID(block[axis] && block[axis] <= (unsigned)(&ATTRIBUTE(device, MAX_BLOCK_DIM_X))[axis]);
    }
    int threads = block[0] * block[1] * block[2];
    VALID(threads <= function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, device));
    VALID(c->sharedMemBytes <=
          (unsigned)function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device));
    VALID(!c->numAttrs || c->attrs);
    for (const CUlaunchAttribute *a = c->attrs; a < c->attrs + c->numAttrs; a++) {
        if (a->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && a->value.cooperative) {
            REQUIRE(ATTRIBUTE(device, COOPERATIVE_LAUNCH), NOT_SUPPORTED);
            uint64_t room = resident_blocks(function, device, threads, c->sharedMemBytes) *
                            ATTRIBUTE(device, MULTIPROCESSOR_COUNT);
            REQUIRE((uint64_t)grid[0] * grid[1] * grid[2] <= room, COOPERATIVE_LAUNCH_TOO_LARGE);
        }
        if (a->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
            unsigned cluster[] = {a->value.clusterDim.x, a->value.clusterDim.y, a->value.clusterDim.z};
            REQUIRE(ATTRIBUTE(device, CLUSTER_LAUNCH), NOT_SUPPORTED);
            for (int axis = 0; axis < 3; axis++)
                REQUIRE(cluster[axis] && grid[axis] % cluster[axis] == 0, INVALID_CLUSTER_SIZE);
            unsigned most =
                function_attribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, device) ? 16
                                                                                                          : 8;
            REQUIRE(cluster[0] * cluster[1] * cluster[2] <= most, INVALID_CLUSTER_SIZE);
        }
    }
    return CUDA_SUCCESS;
}

static CUresult packed_arguments(void **extra, const Entry *entry, char **buffer) {
    size_t size = 0;
    for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) *buffer = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *(size_t *)extra[1];
        else return CUDA_ERROR_INVALID_VALUE;
    }
    const Parameter *last = &entry->parameters[entry->parameter_count - 1];
    VALID(*buffer && size >= last->offset + last->size);
    return CUDA_SUCCESS;
}

static void add_pointer(Work *work, const char *argument, bool write) {
    uintptr_t address;
    memcpy(&address, argument, sizeof address);
    Allocation *allocation = allocation_overlapping(address, 1);
    if (!allocation && !in_arena(address)) return;
    uintptr_t start = allocation ? allocation->start : address;
    work->accesses[work->access_count++] =
        (Access){start, start + (allocation ? allocation->size : 1), .write = write, true};
}

CUresult describe_launch(const CUlaunchConfig *c, Function *function, CUdevice device, void **arguments,
                         void **extra, Work *work) {
    const Entry *entry = function->entry;
    char *buffer = NULL;
    TRY(check_shape(c, function, device));
    VALID(!(arguments && extra));
    if (entry->parameter_count && !arguments) TRY(packed_arguments(extra, entry, &buffer));
    size_t name_size = strlen(entry->name) + 1, size = sizeof(Launch) + name_size;
    for (size_t i = 0; i < entry->parameter_count; i++) {
        VALID(buffer || arguments[i]);
        size += sizeof(uint32_t) + entry->parameters[i].size;
    }
    Launch *launch = malloc(size);
    *launch = (Launch){size,
                       0,
                       {c->gridDimX, c->gridDimY, c->gridDimZ},
                       {c->blockDimX, c->blockDimY, c->blockDimZ},
                       c->sharedMemBytes,
                       MIN(c->numAttrs, COUNT(launch->attributes)),
                       name_size,
                       entry->parameter_count};
    for (size_t i = 0; i < launch->attribute_count; i++) {
        launch->attributes[i].id = c->attrs[i].id;
        memcpy(launch->attributes[i].words, &c->attrs[i].value, sizeof launch->attributes[i].words);
    }
    Access *accesses = malloc((entry->parameter_count + 1) * sizeof(Access));
    accesses[0] = (Access){function->module->code->start, function->module->code->start + 1};
    *work = (Work){CU_GRAPH_NODE_TYPE_KERNEL, launch->tail, accesses, 1, log_launch, launch, size};
    char *at = mempcpy(launch->tail, entry->name, name_size);
    for (size_t i = 0; i < entry->parameter_count; i++) {
        uint32_t bytes = entry->parameters[i].size;
        const char *argument = buffer ? buffer + entry->parameters[i].offset : arguments[i];
        at = mempcpy(mempcpy(at, &bytes, sizeof bytes), argument, bytes);
        if (bytes == sizeof(uintptr_t)) add_pointer(work, argument, !is_read(entry->name, i));
    }
    return CUDA_SUCCESS;
}

void free_work(Work *work) {
    free(work->accesses);
    free(work->data);
}

static CUresult launch(const CUlaunchConfig *config, CUfunction handle, void **arguments, void **extra) {
    Function *function = find_function(handle);
    REQUIRE(function, INVALID_HANDLE);
    STREAM(stream, config->hStream);
    Context *home = function->module->object.context;
    if (home) REQUIRE(home == (current() ?: home) && home == stream->object.context, INVALID_HANDLE);
    /* A CUkernel runs as the function of the stream's context, with that function's attributes. */
    for (Module *module = function->module->instances; module; module = module->next)
        if (module->object.context == stream->object.context)
            function = module->functions[function->entry - module->image.entries];
    Work work;
    TRY(describe_launch(config, function, stream->object.context->device, arguments, extra, &work));
    CUresult status = submit(stream, &work);
    free_work(&work);
    return status;
}

API(cuLaunchKernelEx, const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    ENTER_SINCE(11080, HEALTHY);
    VALID(config);
    return launch(config, function, arguments, extra);
}

API(cuLaunchKernel, CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
    unsigned bz, unsigned shared, CUstream stream, void **arguments, void **extra) {
    ENTER(HEALTHY);
    return launch(&(CUlaunchConfig){gx, gy, gz, bx, by, bz, shared, stream}, function, arguments, extra);
}

API(cuLaunchCooperativeKernel, CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
    unsigned by, unsigned bz, unsigned shared, CUstream stream, void **arguments) {
    ENTER(CONTEXT);
    CUlaunchAttribute cooperative = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    return launch(&(CUlaunchConfig){gx, gy, gz, bx, by, bz, shared, stream, &cooperative, 1}, function,
                  arguments, NULL);
}

EXPORT void fake_declare_read(const char *kernel, size_t position) {
    LOCK();
    if (!is_read(kernel, position)) *APPEND(reads, read_count) = (Read){strdup(kernel), position};
}

EXPORT void fake_clear_reads(void) {
    LOCK();
    while (read_count) free(reads[--read_count].kernel);
}

/* Copies the logged launches, oldest first, if they fit. Returns their size. */
EXPORT size_t fake_launches(char *out, size_t room) {
    LOCK();
    size_t size = 0;
    for (uint64_t i = launch_count - MIN(launch_count, COUNT(history)); i < launch_count; i++) {
        const Launch *launch = history[i % COUNT(history)];
        if (size + launch->size <= room) memcpy(out + size, launch, launch->size);
        size += launch->size;
    }
    return size;
}

EXPORT uint64_t fake_launch_count(void) {
    LOCK();
    return launch_count;
}

EXPORT void fake_clear_launches(void) {
    LOCK();
    launch_count = 0;
}
