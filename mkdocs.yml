site_name: dynacuda
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_source: false
            show_root_heading: true
            members_order: source
            filters: ["!^_", "!^(TYPE_CHECKING|pytest_plugins)$", "^__(call|getitem|setitem|await)__$"]
            show_if_no_docstring: true
            heading_level: 3
nav:
  - index.md
  - tutorial.md
  - migrating.md
  - compat.md
  - testing-packages.md
  - The C API: [libraries.md, raw-api.md, own-library.md, coverage.md, embedding.md]
  - The safe layer: [safety.md, streams.md, memory.md, special-memory.md, graphs.md, interop.md]
  - Kernels: [compiling.md, kernels.md, shipping.md, debugging.md, tuning.md, textures.md]
  - In a framework: [torch.md, jax.md]
  - Math: [blas.md, random.md, fft.md, sparse.md, solver.md, dnn.md]
  - More libraries: [many-gpus.md, files.md, profiling.md, wrapping.md]
  - The project: [performance.md, support.md, architecture.md, contributing.md, generator.md, testing.md]
  - reference.md
