/* Tells cubins, fatbins and PTX apart, and fills the JIT log. */
#include "driver.h"
#include <elf.h>

typedef struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
} Fatbin;
typedef struct {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t compressed_size;
} Member;
static const uint32_t fatbin_magic = 0xba55ed50;

void free_image(Image *image) {
    for (Entry *entry = image->entries; entry < image->entries + image->entry_count; entry++) {
        free(entry->name);
        free(entry->parameters);
    }
    for (Variable *variable = image->variables; variable < image->variables + image->variable_count;
         variable++) {
        free(variable->name);
        free(variable->initial);
    }
    free(image->entries);
    free(image->variables);
    *image = (Image){0};
}

static CUresult read_any(const char *data, CUdevice device, Image *image) {
    if (!strncmp(data, ELFMAG, SELFMAG)) return read_cubin(data, device, image);
    if (strncmp(data, (const char *)&fatbin_magic, sizeof fatbin_magic)) return read_ptx(data, device, image);
    const Fatbin *fatbin = (const Fatbin *)data;
    for (const char *at = data + fatbin->header_size, *end = at + fatbin->size; at < end;) {
        const Member *member = (const Member *)at;
        REQUIRE(member->header_size, INVALID_IMAGE);
        if (!member->compressed_size && !read_any(at + member->header_size, device, image))
            return CUDA_SUCCESS;
        free_image(image);
        at += member->header_size + member->size;
    }
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

CUresult read_image(const void *data, CUdevice device, Image *image, unsigned count, CUjit_option *options,
                    void **values) {
    VALID(data);
    CUresult status = read_any(data, device, image);
    char *log = NULL;
    void **room = NULL;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) room = &values[i];
    }
    if (log && room && *room) {
        snprintf(log, (unsigned)(uintptr_t)*room, "%s", image->log);
        *room = (void *)strlen(log);
    }
    if (status) free_image(image);
    return status;
}
