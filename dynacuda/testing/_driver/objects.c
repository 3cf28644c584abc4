/* A handle is a slot and that slot's generation, so a stale one is recognised without keeping its object. */
#include "driver.h"

enum { SLOT_SHIFT = 4, GENERATION_SHIFT = 32 };
typedef struct {
    Object *object;
    uint32_t generation, next_free;
} Slot;

static Slot *slots;
static size_t slot_count;
static uint32_t first_free; /* plus one */
static Kind *kinds;

void *grow(void *array, size_t count, size_t size) {
    if (powerof2(count)) array = realloc(array, MAX(2 * count, 1) * size);
    memset((char *)array + count * size, 0, size);
    return array;
}

void *duplicate(const void *data, size_t size) { return size ? memcpy(malloc(size), data, size) : NULL; }

static size_t slot_of(const void *handle) { return (uint32_t)(uintptr_t)handle >> SLOT_SHIFT; }

void *create(size_t size, Kind *kind, Context *context) {
    Slot *slot = first_free ? &slots[first_free - 1] : APPEND(slots, slot_count);
    first_free = slot->next_free;
    uintptr_t handle = (uintptr_t)++slot->generation << GENERATION_SHIFT | (slot - slots) << SLOT_SHIFT;
    slot->object = calloc(1, size);
    *slot->object = (Object){kind, (void *)handle, context};
    if (!kind->listed) {
        kind->listed = true;
        kind->next = kinds;
        kinds = kind;
    }
    kind->live++;
    return slot->object;
}

void *peek(Kind *kind, const void *handle) {
    Object *object = slot_of(handle) < slot_count ? slots[slot_of(handle)].object : NULL;
    return object && object->handle == handle && object->kind == kind ? object : NULL;
}

void *find(Kind *kind, const void *handle) {
    void *object = peek(kind, handle);
    if (!object && handle) violation("%s %p was destroyed, or never existed", kind->name, handle);
    return object;
}

void destroy(void *pointer) {
    Object *object = pointer;
    if (object->kind->release) object->kind->release(object);
    object->kind->live--;
    Slot *slot = &slots[slot_of(object->handle)];
    slot->object = NULL;
    slot->next_free = first_free;
    first_free = slot - slots + 1;
    free(object);
}

void destroy_owned(Context *context) {
    for (size_t i = 0; i < slot_count; i++)
        if (slots[i].object && slots[i].object->context == context) destroy(slots[i].object);
}

EXPORT long fake_live(const char *name) {
    LOCK();
    long live = 0;
    for (Kind *kind = kinds; kind; kind = kind->next)
        if (!strcmp(kind->name, name)) live += kind->live;
    return live;
}
