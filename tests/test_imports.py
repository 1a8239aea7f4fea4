"""import-linter checks the layers. It leaves out type-only imports, which can hide a cycle."""

import grimp


def test_no_import_cycle_has_more_than_six_modules():
    graph = grimp.build_graph("gateway", "channels", cache_dir=None)
    imported = {module: graph.find_upstream_modules(module) for module in graph.modules}

    for module, upstream in imported.items():
        cycle = {module, *(other for other in upstream if module in imported[other])}
        assert len(cycle) <= 6, sorted(cycle)
