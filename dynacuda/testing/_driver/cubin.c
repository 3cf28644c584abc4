/* Reads kernels, their parameters and globals from a cubin's symbols and .nv.info sections. */
#include "driver.h"
#include <elf.h>

enum {
    MACHINE_CUDA = 190,
    SYMBOL_CUDA_OBJECT = 13,
    OTHER_MANAGED = 4,
    OTHER_KERNEL = 0x10,
    FORMAT_SIZED = 4
};
enum { MAX_THREADS = 0x05, PARAMETER = 0x17, REGISTERS = 0x2f, LARGE_PARAMETER = 0x45 };

typedef struct {
    const char *data;
    const Elf64_Ehdr *header;
    const Elf64_Shdr *sections;
} Elf;

static const Elf64_Shdr *section(const Elf *elf, const char *prefix, const char *suffix) {
    const char *names = elf->data + elf->sections[elf->header->e_shstrndx].sh_offset;
    for (int i = 0; i < elf->header->e_shnum; i++) {
        const char *name = names + elf->sections[i].sh_name;
        if (!strncmp(name, prefix, strlen(prefix)) && !strcmp(name + strlen(prefix), suffix))
            return &elf->sections[i];
    }
    return NULL;
}

/* A record is a format byte, an attribute byte and 16 bits that, in one format, give the size of what
 * follows. */
static void read_records(const Elf *elf, const Elf64_Shdr *info, size_t symbol, Entry *entry) {
    if (!info) return;
    for (const uint8_t *at = (const uint8_t *)elf->data + info->sh_offset, *end = at + info->sh_size;
         at < end;) {
        const uint32_t *words = (const uint32_t *)(at + 4);
        int attribute = at[1];
        at += 4 + (at[0] == FORMAT_SIZED ? at[2] | at[3] << 8 : 0);
        if (attribute == MAX_THREADS) entry->max_threads = words[0] * words[1] * words[2];
        if (attribute == REGISTERS && words[0] == symbol) entry->registers = words[1];
        if (attribute != PARAMETER && attribute != LARGE_PARAMETER) continue;
        size_t position = words[1] & 0xffff,
               size = attribute == PARAMETER ? words[2] >> 18 : words[2] & 0xffff;
        while (entry->parameter_count <= position) (void)APPEND(entry->parameters, entry->parameter_count);
        entry->parameters[position] = (Parameter){words[1] >> 16, size};
    }
}

static void read_kernel(const Elf *elf, const char *name, size_t symbol, Image *image) {
    Entry *entry = APPEND(image->entries, image->entry_count);
    entry->name = strdup(name);
    read_records(elf, section(elf, ".nv.info", ""), symbol, entry);
    read_records(elf, section(elf, ".nv.info.", name), symbol, entry);
    const Elf64_Shdr *shared = section(elf, ".nv.shared.", name);
    size_t reserved = image->architecture >= 90 ? 1024 : 0; /* counted in the section from sm_90 on */
    if (shared && shared->sh_size > reserved) entry->shared_bytes = shared->sh_size - reserved;
}

CUresult read_cubin(const char *data, CUdevice device, Image *image) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)data;
    REQUIRE(data[EI_CLASS] == ELFCLASS64 && header->e_machine == MACHINE_CUDA, INVALID_IMAGE);
    image->architecture = header->e_flags >> (data[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
    REQUIRE(image->architecture / 10 == architecture(device) / 10 &&
                image->architecture <= architecture(device),
            NO_BINARY_FOR_GPU);
    Elf elf = {data, header, (const Elf64_Shdr *)(data + header->e_shoff)};
    const Elf64_Shdr *table = section(&elf, ".symtab", "");
    REQUIRE(table, INVALID_IMAGE);
    for (size_t i = 0; i < table->sh_size / sizeof(Elf64_Sym); i++) {
        const Elf64_Sym *symbol = (const Elf64_Sym *)(data + table->sh_offset) + i;
        const char *name = data + elf.sections[table->sh_link].sh_offset + symbol->st_name;
        int type = ELF64_ST_TYPE(symbol->st_info);
        if (!symbol->st_shndx || symbol->st_shndx >= header->e_shnum) continue;
        if (type == STT_FUNC && symbol->st_other & OTHER_KERNEL) read_kernel(&elf, name, i, image);
        if ((type != STT_OBJECT && type != SYMBOL_CUDA_OBJECT) || !symbol->st_size) continue;
        const Elf64_Shdr *home = &elf.sections[symbol->st_shndx];
        void *initial = home->sh_type == SHT_PROGBITS
                            ? duplicate(data + home->sh_offset + symbol->st_value, symbol->st_size)
                            : NULL;
        *APPEND(image->variables, image->variable_count) =
            (Variable){strdup(name), symbol->st_size, initial, symbol->st_other & OTHER_MANAGED};
    }
    return CUDA_SUCCESS;
}
