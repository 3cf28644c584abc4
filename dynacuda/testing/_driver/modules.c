/* Modules, and libraries, which make a module of their own in each context that asks for one. */
#include "driver.h"

static void unload(void *object) {
    Module *module = object;
    while (module->instances) destroy(module->instances);
    for (size_t i = 0; i < module->image.entry_count; i++) destroy(module->functions[i]);
    for (size_t i = 0; i < module->image.variable_count; i++) {
        if (!module->variables[i]) continue;
        check_idle(module->variables[i], NULL);
        destroy(module->variables[i]);
    }
    free(module->functions);
    free(module->variables);
    if (module->library) {
        Module **link = &module->library->instances;
        while (*link != module) link = &(*link)->next;
        *link = module->next;
        return;
    }
    check_idle(module->code, NULL);
    destroy(module->code);
    free_image(&module->image);
}

static Kind modules = {"module", unload}, libraries = {"library", unload},
            instances = {"library's module", unload};
Kind functions = {"function"}, kernels = {"kernel"};

#define MODULE(variable, handle) \
    Module *variable = peek(&instances, handle) ?: find(&modules, handle); \
    REQUIRE(variable, INVALID_HANDLE)

static Module *create_module(Kind *kind, Context *context, const Image *image, Module *library) {
    Module *module = CREATE(Module, *kind, context);
    module->image = *image;
    module->library = library;
    module->code = library ? library->code : allocate(&code, NULL, 0, 1, 0);
    module->variables = calloc(image->variable_count, sizeof *module->variables);
    module->functions = calloc(image->entry_count, sizeof *module->functions);
    for (size_t i = 0; i < image->entry_count; i++) {
        Function *function = module->functions[i] =
            CREATE(Function, *(context ? &functions : &kernels), NULL);
        function->module = module;
        function->entry = &image->entries[i];
        function->kernel = library ? library->functions[i] : NULL;
        memset(function->settings, -1, sizeof function->settings);
    }
    return module;
}

static CUresult load(void *handle, Context *context, const void *data, unsigned count, CUjit_option *options,
                     void **values) {
    VALID(handle);
    Image image = {0};
    TRY(read_image(data, context ? context->device : 0, &image, count, options, values));
    GIVE((void **)handle,
         create_module(context ? &modules : &libraries, context, &image, NULL)->object.handle);
}

static Module *instance(Module *library) {
    for (Module *module = library->instances; module; module = module->next)
        if (module->object.context == current()) return module;
    Module *module = create_module(&instances, current(), &library->image, library);
    module->next = library->instances;
    return library->instances = module;
}

static CUresult get_function(void *handle, Module *module, const char *name) {
    VALID(name);
    for (size_t i = 0; i < module->image.entry_count; i++)
        if (!strcmp(module->image.entries[i].name, name))
            GIVE((void **)handle, module->functions[i]->object.handle);
    return CUDA_ERROR_NOT_FOUND;
}

static CUresult list_functions(void **handles, unsigned room, Module *module) {
    VALID(handles);
    for (size_t i = 0; i < MIN(room, module->image.entry_count); i++)
        handles[i] = module->functions[i]->object.handle;
    return CUDA_SUCCESS;
}

static CUresult get_global(CUdeviceptr *address, size_t *size, Module *module, const char *name) {
    VALID(name && (address || size));
    for (size_t i = 0; i < module->image.variable_count; i++) {
        Variable *variable = &module->image.variables[i];
        if (strcmp(variable->name, name)) continue;
        Allocation **memory =
            &(variable->managed && module->library ? module->library : module)->variables[i];
        if (!*memory) {
            REQUIRE(*memory = allocate(&globals, NULL, module->object.context->device, variable->size, 0),
                    OUT_OF_MEMORY);
            if (variable->initial) memcpy((void *)(*memory)->start, variable->initial, variable->size);
        }
        GIVE_OPTIONAL(address, (*memory)->start);
        GIVE_OPTIONAL(size, variable->size);
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

API(cuModuleLoadData, CUmodule *handle, const void *data) {
    ENTER(CONTEXT);
    return load(handle, current(), data, 0, NULL, NULL);
}

API(cuModuleLoadFatBinary, CUmodule *handle, const void *data) {
    ENTER(CONTEXT);
    return load(handle, current(), data, 0, NULL, NULL);
}

API(cuModuleLoadDataEx, CUmodule *handle, const void *data, unsigned count, CUjit_option *options,
    void **values) {
    ENTER(CONTEXT);
    return load(handle, current(), data, count, options, values);
}

API(cuModuleUnload, CUmodule handle) {
    ENTER(CONTEXT | UNSAFE);
    MODULE(module, handle);
    REQUIRE(!module->library, NOT_PERMITTED);
    destroy(module);
    return CUDA_SUCCESS;
}

API(cuModuleGetFunction, CUfunction *function, CUmodule handle, const char *name) {
    ENTER(CONTEXT);
    MODULE(module, handle);
    return get_function(function, module, name);
}

API(cuModuleGetFunctionCount, unsigned *count, CUmodule handle) {
    ENTER_SINCE(12040, CONTEXT);
    MODULE(module, handle);
    GIVE(count, module->image.entry_count);
}

API(cuModuleEnumerateFunctions, void **found, unsigned room, CUmodule handle) {
    ENTER_SINCE(12040, CONTEXT);
    MODULE(module, handle);
    return list_functions(found, room, module);
}

API(cuModuleGetGlobal_v2, CUdeviceptr *address, size_t *size, CUmodule handle, const char *name) {
    ENTER(CONTEXT);
    MODULE(module, handle);
    return get_global(address, size, module, name);
}

API(cuLibraryLoadData, CUlibrary *handle, const void *data, CUjit_option *options, void **values,
    unsigned count, CUlibraryOption *library_options, void **library_values, unsigned library_count) {
    ENTER_SINCE(12000, HEALTHY);
    return load(handle, NULL, data, count, options, values);
}

API(cuLibraryUnload, CUlibrary handle) {
    ENTER_SINCE(12000, HEALTHY | UNSAFE);
    FIND(Module, library, libraries, handle);
    destroy(library);
    return CUDA_SUCCESS;
}

API(cuLibraryGetKernel, CUkernel *kernel, CUlibrary handle, const char *name) {
    ENTER_SINCE(12000, HEALTHY);
    FIND(Module, library, libraries, handle);
    return get_function(kernel, library, name);
}

API(cuLibraryGetKernelCount, unsigned *count, CUlibrary handle) {
    ENTER_SINCE(12040, HEALTHY);
    FIND(Module, library, libraries, handle);
    GIVE(count, library->image.entry_count);
}

API(cuLibraryEnumerateKernels, void **found, unsigned room, CUlibrary handle) {
    ENTER_SINCE(12040, HEALTHY);
    FIND(Module, library, libraries, handle);
    return list_functions(found, room, library);
}

API(cuLibraryGetModule, CUmodule *module, CUlibrary handle) {
    ENTER_SINCE(12000, CONTEXT);
    FIND(Module, library, libraries, handle);
    GIVE(module, instance(library)->object.handle);
}

API(cuLibraryGetGlobal, CUdeviceptr *address, size_t *size, CUlibrary handle, const char *name) {
    ENTER_SINCE(12000, CONTEXT);
    FIND(Module, library, libraries, handle);
    return get_global(address, size, instance(library), name);
}

API(cuKernelGetFunction, CUfunction *function, CUkernel handle) {
    ENTER_SINCE(12000, CONTEXT);
    FIND(Function, kernel, kernels, handle);
    return get_function(function, instance(kernel->module), kernel->entry->name);
}
