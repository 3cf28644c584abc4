/* Reads the declarations of PTX text. Instructions are skipped, so a wrong one goes unnoticed. */
#include "driver.h"
#include <ctype.h>

typedef struct {
    const char *text;
    size_t length;
} Token;
typedef struct {
    Token name;
    size_t element, size, alignment;
    bool managed;
} Declaration;

static bool in_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_$%-", c)); }

static void next(Token *token) {
    const char *at = token->text + token->length;
    for (;;) {
        at += strspn(at, " \t\r\n");
        if (!strncmp(at, "//", 2)) at += strcspn(at, "\n");
        else if (!strncmp(at, "/*", 2)) at = strstr(at, "*/") ? strstr(at, "*/") + 2 : strchr(at, 0);
        else break;
    }
    const char *end = at + (*at != 0);
    if (*at == '.' || in_word(*at))
        while (in_word(*end)) end++;
    *token = (Token){at, end - at};
}

static bool is(const Token *token, const char *word) {
    return token->length == strlen(word) && !strncmp(token->text, word, token->length);
}

static bool until(const Token *token, const char *stops) {
    return token->length && !strchr(stops, *token->text);
}

/* Reads, say, `.align 8 .b8 name[16]`, and stops at the token after it. */
static Declaration read_declaration(Token *token) {
    Declaration declared = {0};
    bool pointer = false; /* the alignment after .ptr is the target's */
    for (next(token); token->length && !in_word(*token->text); next(token)) {
        int bits;
        pointer |= is(token, ".ptr");
        declared.managed |= is(token, ".managed");
        if (sscanf(token->text, ".%*1[bsuf]%d", &bits) == 1) declared.element = bits / 8;
        if (is(token, ".align")) {
            next(token);
            if (!pointer) declared.alignment = atoi(token->text);
        }
    }
    declared.name = *token;
    declared.size = declared.element;
    for (next(token); is(token, "["); next(token)) {
        declared.size *= atol(token->text + 1);
        while (until(token, "]")) next(token);
    }
    declared.alignment = declared.alignment ?: declared.element ?: 1;
    return declared;
}

static void read_variable(Token *token, Image *image) {
    Declaration declared = read_declaration(token);
    if (!declared.size || declared.element > 8) return;
    char *initial = is(token, "=") ? calloc(1, declared.size) : NULL;
    for (size_t offset = 0; until(token, ";"); next(token)) {
        if (!initial || offset >= declared.size || !in_word(*token->text)) continue;
        bool floating = token->text[0] == '0' && strchr("fFdD", token->text[1]);
        uint64_t value = floating ? strtoull(token->text + 2, NULL, 16) : strtoull(token->text, NULL, 0);
        memcpy(initial + offset, &value, declared.element);
        offset += declared.element;
    }
    *APPEND(image->variables, image->variable_count) = (Variable){
        strndup(declared.name.text, declared.name.length), declared.size, initial, declared.managed};
}

static Entry *read_entry(Token *token, Image *image) {
    Entry *entry = APPEND(image->entries, image->entry_count);
    next(token);
    *entry = (Entry){strndup(token->text, token->length), .registers = 32};
    for (size_t offset = 0; until(token, "{;");) {
        if (is(token, ".param")) {
            Declaration declared = read_declaration(token);
            offset = roundup(offset, declared.alignment);
            *APPEND(entry->parameters, entry->parameter_count) = (Parameter){offset, declared.size};
            offset += declared.size;
        } else if (is(token, ".maxntid")) {
            entry->max_threads = 1;
            do {
                next(token);
                entry->max_threads *= atoi(token->text);
                next(token);
            } while (is(token, ","));
        } else {
            next(token);
        }
    }
    return entry;
}

/* As ten times the major plus the minor. CUDA 12.6 brought no new PTX. */
static int newest_ptx(void) {
    int major = driver_version / 1000, minor = driver_version % 1000 / 10;
    return 10 * (major - 4) + minor - (major == 12 && minor >= 6);
}

#define REFUSE(error, ...) return snprintf(image->log, sizeof image->log, __VA_ARGS__), CUDA_ERROR_##error

CUresult read_ptx(const char *text, CUdevice device, Image *image) {
    Token token = {text, 0};
    int major, minor, depth = 0;
    next(&token);
    if (sscanf(token.text, ".version %d.%d", &major, &minor) != 2)
        REFUSE(INVALID_IMAGE, "fatal: no .version directive");
    if (10 * major + minor > newest_ptx())
        REFUSE(UNSUPPORTED_PTX_VERSION, "fatal: Unsupported .version %d.%d; current version is '%d.%d'",
               major, minor, newest_ptx() / 10, newest_ptx() % 10);
    for (Entry *entry = NULL; token.length; next(&token)) {
        if (is(&token, ".target")) sscanf(token.text, ".target sm_%d", &image->architecture);
        if (!depth && is(&token, ".entry")) entry = read_entry(&token, image);
        if (!depth && (is(&token, ".global") || is(&token, ".const"))) read_variable(&token, image);
        if (entry && is(&token, ".shared") && isspace(token.text[-1]))
            entry->shared_bytes += read_declaration(&token).size;
        depth += is(&token, "{") - is(&token, "}");
        if (!depth) entry = NULL;
    }
    if (depth || !image->architecture) REFUSE(INVALID_PTX, "fatal: syntax error");
    if (image->architecture > architecture(device))
        REFUSE(INVALID_PTX, "fatal: .target sm_%d is higher than the device's sm_%d", image->architecture,
               architecture(device));
    return CUDA_SUCCESS;
}
