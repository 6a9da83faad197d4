"""Compiles a model for each target in docs/chips.md that comgr knows, and checks what comgr reads in it.

Usage: read.py LIBRARY WAVEFUSE_COMMAND...
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from ctypes import byref, c_char_p, c_size_t, c_uint64
from pathlib import Path

HERE = Path(__file__).resolve().parent
TRIPLE = "amdgcn-amd-amdhsa--"
DATA_KIND_EXECUTABLE = 8


class Comgr:
    """The few functions of amd_comgr.h that read. Each of its handles is one 64-bit word."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        major, minor = c_size_t(), c_size_t()
        self.library.amd_comgr_get_version(byref(major), byref(minor))
        # Debian 12's 2.4 reads the metadata of a version 5 code object, but not its ELF header.
        self.reads_headers = (major.value, minor.value) > (2, 4)

    def call(self, name: str, *arguments: object) -> None:
        status = getattr(self.library, f"amd_comgr_{name}")(*arguments)
        if status != 0:
            raise RuntimeError(f"amd_comgr_{name} gave status {status}")

    def word(self, name: str, *arguments: object) -> c_uint64:
        result = c_uint64()
        self.call(name, *arguments, byref(result))
        return result

    def text(self, name: str, handle: c_uint64) -> str:
        size = c_size_t()
        self.call(name, handle, byref(size), None)
        buffer = ctypes.create_string_buffer(size.value)
        self.call(name, handle, byref(size), buffer)
        return buffer.value.decode()

    def field(self, node: c_uint64, key: str) -> str:
        return self.text("get_metadata_string", self.word("metadata_lookup", node, key.encode()))

    def items(self, node: c_uint64, key: str) -> list[c_uint64]:
        items = self.word("metadata_lookup", node, key.encode())
        count = self.word("get_metadata_list_size", items).value
        return [self.word("index_list_metadata", items, c_size_t(index)) for index in range(count)]

    def isas(self) -> set[str]:
        count = self.word("get_isa_count").value
        names = (c_char_p(self.word("get_isa_name", c_size_t(index)).value).value for index in range(count))
        return {name.decode() for name in names if name}


def faults(comgr: Comgr, image: bytes, target: str, wave_width: str) -> list[str]:
    data = comgr.word("create_data", DATA_KIND_EXECUTABLE)
    comgr.call("set_data", data, c_size_t(len(image)), image)
    limits = comgr.word("get_isa_metadata", (TRIPLE + target).encode())
    metadata = comgr.word("get_data_metadata", data)
    kernels = comgr.items(metadata, "amdhsa.kernels")
    names = {comgr.field(metadata, "amdhsa.target")}
    if comgr.reads_headers:
        names.add(comgr.text("get_data_isa_name", data))
    # A name with no `:xnack` or `:sramecc` after it means "any".
    checks = [("its ISA's name", names == {TRIPLE + target}), ("having kernels", len(kernels) > 0)]
    for kernel in kernels:
        comgr.word("symbol_lookup", data, comgr.field(kernel, ".symbol").encode())
        kinds = [comgr.field(argument, ".value_kind") for argument in comgr.items(kernel, ".args")]
        checks += [
            ("the kinds of arguments", set(kinds) <= {"global_buffer", "by_value"}),
            ("the size of the arguments", int(comgr.field(kernel, ".kernarg_segment_size")) == 8 * len(kinds)),
            ("the wave width", comgr.field(kernel, ".wavefront_size") == wave_width),
            ("spills", comgr.field(kernel, ".vgpr_spill_count") == "0"),
        ]
        for used, limit in [
            (".group_segment_fixed_size", "LocalMemorySize"),
            (".max_flat_workgroup_size", "MaxFlatWorkGroupSize"),
        ]:
            checks.append((limit, int(comgr.field(kernel, used)) <= int(comgr.field(limits, limit))))
    return [what for what, holds in checks if not holds]


def main(library: str, *wavefuse: str) -> int:
    comgr = Comgr(library)
    manual = (HERE.parents[2] / "docs/chips.md").read_text()
    wave_widths = dict(re.findall(r"^\| `(gfx[\w-]+)` \|[^|]*\| (32|64) \|", manual, re.MULTILINE))
    unknown = [target for target in wave_widths if TRIPLE + target not in comgr.isas()]
    passed = failed = 0
    with tempfile.TemporaryDirectory() as directory:
        for target in (target for target in wave_widths if target not in unknown):
            path = Path(directory, f"{target}.hsaco")
            options = ["--target", target, "--emit", "hsaco", "-o", str(path)]
            subprocess.run([*wavefuse, "compile", str(HERE / "model.wf"), *options], check=True)
            if found := faults(comgr, path.read_bytes(), target, wave_widths[target]):
                print(f"comgr: {target} is wrong in {', '.join(found)}")
                failed += 1
            else:
                passed += 1
    if not comgr.reads_headers:
        print(f"comgr: {library} is too old to read the ELF headers, so it read only the metadata")
    if unknown:
        print(f"comgr: {library} does not know {', '.join(unknown)}")
    print(f"comgr: {passed} passed, {failed} failed, {len(unknown)} skipped")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
