/* The functions behind tests/libraries.py. Each slot acts as any function, by one letter for each parameter:

   N  makes an object               D  destroys one           H  uses one, with its stream and its arrays
   S  is the stream                 r  may be read            w  may be written
   P  may hold a device address     K  says which attribute   i, z  receives an int or a size_t
   .  means nothing here

   A function that sets things up gives its stream and its arrays to its first object. Any other queues work.
   Integers and pointers of every width are passed alike on Linux, so one signature serves for all. */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { SLOTS = 512, ARGUMENTS = 24, OBJECTS = 1 << 16, ARRAYS = 8, LOG = 4096, FIRST = 0x51000000, RELAXED = 2 };
typedef uint64_t Word;

typedef struct {
    char name[96], rules[ARGUMENTS + 1];
    int queues_work, status, failures;
} Function;

typedef struct {
    Word key, address;
    bool is_written;
} Array;

typedef struct {
    int maker; /* the slot, plus one; 0 once destroyed */
    Word stream;
    Array arrays[ARRAYS];
} Object;

Function functions[SLOTS];
int live[SLOTS], logged;
Word calls[LOG][1 + ARGUMENTS];
char mistake[256];

int (*fake_access)(bool by_host, Word stream, Word start, size_t size, bool is_written);
bool (*fake_in_arena)(Word);
int (*fake_context_depth)(void), (*fake_capture_mode)(void);

static Object objects[OBJECTS];
static Word made;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int complain(const Function *function, const char *what) {
    if (!*mistake) snprintf(mistake, sizeof mistake, "%s %s", function->name, what);
    return 1;
}

static Object *find(Word handle) {
    Object *object = &objects[(handle - FIRST) % OBJECTS];
    return handle >= FIRST && handle < FIRST + made && object->maker ? object : NULL;
}

static void attach(Object *object, Array array) {
    for (Array *place = object->arrays; place < object->arrays + ARRAYS; place++)
        if (!place->address || place->key == array.key) {
            *place = array;
            return;
        }
}

static int act(int slot, const Word *arguments) {
    Function *function = &functions[slot];
    Word *entry = calls[logged++ % LOG], stream = 0, key = 0;
    *entry = slot, memcpy(entry + 1, arguments, ARGUMENTS * sizeof(Word));
    if (!fake_context_depth()) return complain(function, "was called with no context current");
    if (strpbrk(function->rules, "ND") && fake_capture_mode() != RELAXED)
        return complain(function, "was called in a mode that can spoil a capture");
    if (function->failures) return function->failures--, function->status;

    Array arrays[ARGUMENTS * ARRAYS];
    Object *first = NULL, *object;
    int count = 0;
    bool has_stream = false;
    for (int i = 0; function->rules[i]; i++) {
        Word value = arguments[i];
        char rule = function->rules[i];
        if (rule == 'S') stream = value, has_stream = true;
        if (rule == 'K') key = (uint32_t)value;
        if (!value) continue;
        if (rule == 'N') {
            while (objects[made % OBJECTS].maker) made++;
            *(first = &objects[made % OBJECTS]) = (Object){slot + 1};
            *(Word *)value = FIRST + made++, live[slot]++;
        } else if (rule == 'H' || rule == 'D') {
            if (!(object = find(value))) return complain(function, "was given an object that does not exist");
            if (rule == 'D') live[object->maker - 1]--, object->maker = 0;
            if (!first) first = object;
            if (!has_stream && !stream) stream = object->stream;
            for (int j = 0; function->queues_work && j < ARRAYS && object->arrays[j].address; j++)
                arrays[count++] = object->arrays[j];
        } else if (strchr("rwiz", rule) && fake_in_arena(value)) {
            arrays[count] = (Array){count, value, rule != 'r'}, count++;
        } else if (rule == 'P' && (uint32_t)arguments[i + 1] == sizeof(Word) && fake_in_arena(*(Word *)value)) {
            arrays[count++] = (Array){key, *(Word *)value, false};
        } else if (rule == 'i') {
            *(int *)value = 1;
        } else if (rule == 'z') {
            *(size_t *)value = 256;
        }
    }
    if (!function->queues_work && first && has_stream) first->stream = stream;
    for (Array *array = arrays; array < arrays + count; array++) {
        if (!function->queues_work && first) attach(first, *array);
        if (function->queues_work && fake_access(false, stream, array->address, 1, array->is_written))
            return complain(function, "queued work that the driver refused");
    }
    return 0;
}

#define EIGHT(x) x##0, x##1, x##2, x##3, x##4, x##5, x##6, x##7
#define DEFINE(slot) \
    int slot_##slot(EIGHT(Word a), EIGHT(Word b), EIGHT(Word c)) { \
        return locked(0##slot, (Word[]){EIGHT(a), EIGHT(b), EIGHT(c)}); \
    }
#define DEFINE_8(x) DEFINE(x##0) DEFINE(x##1) DEFINE(x##2) DEFINE(x##3) DEFINE(x##4) DEFINE(x##5) DEFINE(x##6) DEFINE(x##7)
#define DEFINE_64(x) \
    DEFINE_8(x##0) DEFINE_8(x##1) DEFINE_8(x##2) DEFINE_8(x##3) DEFINE_8(x##4) DEFINE_8(x##5) DEFINE_8(x##6) DEFINE_8(x##7)

static int locked(int slot, const Word *arguments) {
    pthread_mutex_lock(&lock);
    int status = act(slot, arguments);
    pthread_mutex_unlock(&lock);
    return status;
}

/* The slots are numbered in octal. */
DEFINE_64(0) DEFINE_64(1) DEFINE_64(2) DEFINE_64(3) DEFINE_64(4) DEFINE_64(5) DEFINE_64(6) DEFINE_64(7)
