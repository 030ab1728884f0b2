"""unused.py BUILD: fails if the tests of this folder leave a public function unused.

BUILD has a compile_commands.json without precompiled headers. It needs Debian's python3-clang-19.
"""

import json
import pathlib
import shlex
import sys

from clang.cindex import AccessSpecifier, CursorKind, Diagnostic, Index

FUNCTIONS = {
    CursorKind.CONSTRUCTOR,
    CursorKind.CONVERSION_FUNCTION,
    CursorKind.CXX_METHOD,
    CursorKind.FUNCTION_DECL,
    CursorKind.FUNCTION_TEMPLATE,
}
SCOPES = {
    CursorKind.CLASS_DECL,
    CursorKind.CLASS_TEMPLATE,
    CursorKind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION,
    CursorKind.NAMESPACE,
    CursorKind.STRUCT_DECL,
}


def place(cursor):
    """An instance of a template has the place of the template."""
    return f"{cursor.location.file}:{cursor.location.line}"


def public_functions(scope):
    for each in scope.get_children():
        if each.spelling == "detail" or each.access_specifier == AccessSpecifier.PRIVATE:
            continue
        if each.kind in SCOPES:
            yield from public_functions(each)
        elif each.kind in FUNCTIONS and not (each.is_deleted_method() or each.is_default_method()):
            yield each


declared = {}
used = set()
for entry in json.loads(pathlib.Path(sys.argv[1], "compile_commands.json").read_text()):
    if "troupe-test-release" not in entry["command"]:
        continue
    flags = [word for word in shlex.split(entry["command"]) if word[:2] in ("-I", "-D")]
    unit = Index.create().parse(entry["file"], ["-std=c++20", *flags])
    if errors := [str(each) for each in unit.diagnostics if each.severity >= Diagnostic.Error]:
        sys.exit("\n".join(errors))
    for top in unit.cursor.get_children():
        if "/tests/release/" in place(top):
            used |= {place(each.referenced) for each in top.walk_preorder() if each.referenced}
        elif "/include/troupe/" in place(top) and top.spelling == "troupe":
            declared |= {place(each): each.displayname for each in public_functions(top)}

unused = [f"{where}: no test uses {name}" for where, name in declared.items() if where not in used]
if unused or not declared:
    sys.exit("\n".join(unused) or "found no public function")
print(f"All {len(declared)} public functions are used")
