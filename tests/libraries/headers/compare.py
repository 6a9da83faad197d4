"""Compares a provider's and a stand-in's constants, and the widths of their functions' arguments, with AMD's."""

import ctypes
import enum
import importlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
Facts = dict[str, object]


def c_functions(text: str, wide_types: set[str]) -> Facts:
    """The bytes of each function's arguments. All but pointers and 64-bit integers are 4."""
    wide_types |= {"int64_t", "uint64_t", "size_t"}

    def width(argument: str) -> int:
        return 8 if "*" in argument or wide_types & set(argument.split()) else 4

    found = re.findall(r"\b(?:int|rocblas_status|hipblasStatus_t)\s+((?:rocblas_|hipblasLt)\w+)\s*\(([^()]*)\)", text)
    return {name: [width(argument) for argument in arguments.split(",")] for name, arguments in found}


def c_constants(text: str) -> Facts:
    found = re.findall(r"\b((?:rocblas_|HIP)\w+)\s*=\s*(\d\w*)\s*[,}]", text)
    return {name: int(value, 0) for name, value in found}


def rust_width(of: str) -> int:
    if array := re.fullmatch(r"\[(\w+); (\d+)\]", of):
        return rust_width(array[1]) * int(array[2])
    return 8 if of.startswith("*") else {"i32": 4, "u32": 4, "f32": 4, "i64": 8, "u64": 8, "usize": 8}[of]


def provider(library: str) -> Facts:
    text = (ROOT / f"runtime/src/blas/rocm/{library}.rs").read_text()
    facts: Facts = {name: int(value) for value, name in re.findall(r"^const \w+: \w+ = (\d+); // (\w+)", text, re.MULTILINE)}
    for name, arguments in re.findall(r"^ +(\w+)\(([^()]*)\) -> i32;", text, re.MULTILINE):
        facts[name] = [rust_width(argument.strip()) for argument in arguments.split(",")]
    if offer := re.search(r"struct Offer \{(.*?)\}", text, re.DOTALL):
        offsets, end = {}, 0
        for name, of in re.findall(r"(\w+): (.*),", offer[1]):
            offsets[name], end = end, end + rust_width(of)
        facts["a heuristic's result"] = [offsets["workspace_bytes"], offsets["status"], end]
    return facts


def stand_in(library: str) -> Facts:
    text = (ROOT / f"tests/libraries/standins/{library}.c").read_text()
    return c_constants(text) | c_functions(text, set())


def rocblas(header: str) -> Facts:
    command = ["cc", "-E", "-P", "-DROCBLAS_BETA_FEATURES_API", f"-I{Path(header).parents[1]}", header]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    wide_types = set(re.findall(r"typedef (?:struct \w+\s*\*\s*|int64_t\s+)(\w+);", text))
    return c_constants(text) | c_functions(text, wide_types)


def hipblaslt() -> Facts:
    modules = [importlib.import_module(f"rocm.bindings.{name}") for name in ("hip", "hipblas", "hipblaslt")]
    text = Path(str(modules[-1].__file__)).with_name("cyhipblaslt.pxd").read_text()
    facts = c_functions(text, {"hipStream_t", *re.findall(r"ctypedef \w+ \* (\w+)", text)})
    for module in modules:
        for kind in vars(module).values():
            if isinstance(kind, enum.EnumMeta):
                facts |= {name: member.value for name, member in kind.__members__.items()}
    # The offsets of two fields, found by the marks that are written to them, and the size.
    result = modules[-1].hipblasLtMatmulHeuristicResult_t(workspaceSize=0x77, state=modules[1].hipblasStatus_t(3))
    memory = ctypes.string_at(int(result), result.c_sizeof())
    return facts | {"a heuristic's result": [memory.index(0x77), memory.index(3), len(memory)]}


def main() -> int:
    library = sys.argv[1]
    real = rocblas(sys.argv[2]) if library == "rocblas" else hipblaslt()
    passed = failed = 0
    for who, facts in [("the provider", provider(library)), ("the stand-in", stand_in(library))]:
        assert len(facts) > 20, f"the declarations of {who} were not recognised"
        for name, value in facts.items():
            if real.get(name) == value:
                passed += 1
            else:
                failed += 1
                print(f"{name} is {value} in {who}, but {real.get(name)} in the header")
    print(f"{library}: {passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
