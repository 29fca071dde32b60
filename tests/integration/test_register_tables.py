"""`register.list` against gdb, LLVM and the kernel's headers."""

import contextlib
import io
import re
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from ncai_protocol.errors import RpcError
from ncai_server import arch
from support import cross

# The target for clang, the architecture for gdb, and Debian's name for the kernel's headers.
CPUS = {
    "x86_64": ("x86_64", "i386:x86-64", "i386"),
    "i386": ("i686", "i386", "i386"),
    "aarch64": ("aarch64", "aarch64", "arm64"),
    "arm": ("armv7a", "armv7", "armhf"),
    "ppc": ("powerpc", "powerpc:common", "ppc64el"),
    "ppc64": ("powerpc64", "powerpc:common64", "ppc64el"),
    "ppc64le": ("powerpc64le", "powerpc:common64", "ppc64el"),
    "s390": (None, "s390:31-bit", "s390x"),
    "s390x": ("s390x", "s390:64-bit", "s390x"),
    "sh": (None, "sh4", "sh4"),
    "sparc": ("sparc", "sparc", "sparc64"),
    "sparc64": ("sparcv9", "sparc:v9", "sparc64"),
    "mips": ("mips", "mips:isa32", "mipsel"),
    "mipsel": ("mipsel", "mips:isa32", "mipsel"),
    "mips64": ("mips64", "mips:isa64", "mipsel"),
    "mips64el": ("mips64el", "mips:isa64", "mipsel"),
}
TRIPLETS = {"i386": "i686", "arm64": "aarch64", "armhf": "arm", "ppc64el": "powerpc64le"}
NOT_IN_GDB = {"pstate", "o6", "i6", "ccr", "asi"}
"""It calls them cpsr, sp and fp, and has the last two as parts of `state`."""
SIZED_OTHERWISE_IN_GDB = {"es", "cs", "ss", "ds", "fs", "gs", "fop", "fpscr"}
"""It widens x86's registers of 16 bits, and takes a PowerPC for one from before POWER6."""


def listed(cpu):
    return arch.find(cpu).to_wire()


def test_every_table_is_served_under_its_usual_names(wire):
    spellings = {
        **{name: name for name in CPUS},
        "amd64": "x86_64",
        "i686": "i386",
        "arm64": "aarch64",
        "armv7l": "arm",
        "ppc64el": "ppc64le",
        "sh4": "sh",
        "AMD64": "x86_64",
        "mips64le": "mips64el",
    }
    for spelling, name in spellings.items():
        table = wire.call("register.list", arch=spelling)
        assert table == listed(name)
        assert table["arch"] == name
        registers = table["registers"]
        assert [each["number"] for each in registers] == list(range(len(registers)))
        for key in ("name", "dwarf", "perf", "role"):
            values = [each[key] for each in registers if key in each]
            assert len(set(values)) == len(values), (name, key)
        roles = {each["role"]: each["size"] for each in registers if "role" in each}
        links = () if name in ("x86_64", "i386") else ("lr",)
        assert roles == dict.fromkeys(("pc", "sp", "fp", *links), table["wordSize"])
    message = wire.fails("ILLEGAL_ARGUMENT", "register.list", arch="vax").message
    assert set(CPUS) <= set(re.findall(r"\w+", message))


def test_the_translation_marks_what_perf_leaves_out(wire):
    def translation(cpu):
        entries = wire.call("register.list", arch=cpu)["translation"]
        assert all(each["available"] == ("perf" in each) for each in entries)
        return {each["dwarf"]: each.get("perf") for each in entries}

    assert [translation("x86_64")[n] for n in (0, 1, 2, 3, 7, 16, 33, 53)] == [
        *(0, 3, 2, 1, 7, 8, None, None)
    ]
    assert [translation("mipsel")[n] for n in (0, 1, 26, 27, 31)] == [None, 1, None, None, 31]
    assert [translation("s390x")[n] for n in (16, 17, 20, 48, 65)] == [16, 18, 17, None, 33]
    for cpu in ("sh", "sparc", "sparc64"):
        assert "translation" not in wire.call("register.list", arch=cpu)


def test_a_sample_is_put_in_dwarf_order():
    x86_64, i386, mips = arch.find("x86_64"), arch.find("i386"), arch.find("mips")
    # rbx, rdx and rip; then both halves of xmm0, and one of xmm1.
    assert x86_64.from_perf(0b1_0000_1010, [1, 2, 3]) == {3: 1, 1: 2, 16: 3}
    assert x86_64.from_perf(0b111 << 32, [1, 2, 3]) == {17: 2 << 64 | 1}
    # A 64-bit kernel gives r8 for a 32-bit program too, and extends signs on MIPS.
    assert i386.from_perf(1 << 16 | 1 << 7, [5, 6]) == {4: 5}
    assert mips.from_perf(1 << 29 | 1 << 26, [0, (1 << 64) - 8]) == {29: (1 << 32) - 8}
    with pytest.raises(RpcError, match="selects 2 registers, but 1"):
        x86_64.from_perf(3, [0])
    with pytest.raises(RpcError, match="no registers in perf samples"):
        arch.find("sh").from_perf(1, [0])


def in_llvm(cpu, register):
    """Its spelling, or None for one that the assembler does not take or numbers differently."""
    name = register["name"]
    if cpu in ("x86_64", "i386"):
        unknown = ("fcw", "fsw", "mxcsr", "fs_base", "gs_base", "eflags")
        if name in unknown or (cpu == "i386" and register["group"] == "segment"):
            return None
        return "%" + re.sub(r"^st(\d)", r"st(\1)", name)
    if cpu == "aarch64":
        return (
            None if register["group"] in ("sve", "tls") or name == "pc" else name.replace("v", "q")
        )
    if cpu == "arm":
        return None if name == "tpidruro" or re.fullmatch(r"s\d+", name) else name
    if cpu.startswith("ppc"):
        return None if name in ("cr", "vscr", "xer") else name.replace("vr", "v")
    if cpu == "s390x":
        return None if name.startswith("psw") else "%" + name.replace("acr", "a")
    if cpu.startswith("mips"):
        return None if name in ("hi", "lo") else f"${name}"
    return f"%{name}"


@pytest.mark.parametrize("cpu", [name for name in CPUS if CPUS[name][0]])
def test_dwarf_numbers_word_size_and_byte_order_are_llvms(cpu):
    table = listed(cpu)
    numbered = {in_llvm(cpu, each): each["dwarf"] for each in table["registers"] if "dwarf" in each}
    numbered.pop(None, None)
    source = [".cfi_startproc simple", *(f".cfi_undefined {name}" for name in numbered)]
    done = subprocess.run(
        ["llvm-mc", f"-triple={CPUS[cpu][0]}-linux-gnu", "-filetype=obj"],
        input="\n".join([".cfi_sections .debug_frame", *source, ".cfi_endproc\n"]).encode(),
        capture_output=True,
    )
    assert not done.returncode, done.stderr.decode()
    file = ELFFile(io.BytesIO(done.stdout))
    assert (file.elfclass, file.little_endian) == (
        8 * table["wordSize"],
        table["byteOrder"] == "little",
    )
    [_, entry] = file.get_dwarf_info(relocate_dwarf_sections=False).CFI_entries()
    numbers = [each.args[0] for each in entry.instructions if each.args]
    # It takes the names of some registers that it has no number for.
    known = {name: n for name, n in zip(numbered, numbers, strict=True) if n != 0xFFFFFFFF}
    assert known == {name: numbered[name] for name in known}
    assert len(known) > 20


@pytest.mark.parametrize("cpu", CPUS)
def test_names_and_sizes_are_gdbs(cpu):
    """Without a process gdb knows only the registers that every such CPU has."""
    commands = [
        f"set osabi {'GNU/Linux' if cpu == 'sparc64' else 'none'}",
        f"set architecture {CPUS[cpu][1]}",
    ]
    commands += [f"set mips abi {'n64' if '64' in cpu else 'o32'}", "maint print registers"]
    argv = ["gdb-multiarch", "-nx", "-batch", *(word for c in commands for word in ("-ex", c))]
    printed = subprocess.check_output(argv, text=True)
    rows = re.findall(r"^ (\w+) +(\d+) +\d+ +\d+ +(\d+) ", printed, re.MULTILINE)
    sizes = {name: int(size) for name, _, size in rows}
    registers = {each["name"]: each for each in listed(cpu)["registers"]}
    general = {name for name, each in registers.items() if each["group"] == "general"}
    assert general - set(sizes) <= NOT_IN_GDB
    wrong = {name for name in registers if sizes.get(name) not in (None, registers[name]["size"])}
    assert wrong <= SIZED_OTHERWISE_IN_GDB
    if cpu == "sh":
        # LLVM has no SuperH, and there gdb's own numbers are DWARF's.
        numbers = {name: int(number) for name, number, _ in rows}
        ours = {name: each["dwarf"] for name, each in registers.items() if "dwarf" in each}
        assert ours == {name: numbers[name] for name in ours}


def in_kernel(cpu, name):
    """The table's name for one of the kernel's."""
    if cpu in ("x86_64", "i386"):
        prefix = "r" if cpu == "x86_64" else "e"
        return "eflags" if name == "flags" else re.sub("^(.[xip])$", rf"{prefix}\1", name)
    return re.sub(r"^fp(\d)", r"f\1", name).replace("mask", "pswm")


@pytest.mark.heavy
def test_perf_numbers_are_the_kernels():
    debians = sorted({debian for _, _, debian in CPUS.values()})
    root = cross.unpacked("headers", *(f"linux-libc-dev-{each}-cross" for each in debians))
    for cpu, (_, _, debian) in CPUS.items():
        table = arch.find(cpu)
        ours = {each.name: each.perf for each in table.registers if each.perf is not None}
        [folder] = root.glob(f"usr/{TRIPLETS.get(debian, debian)}-linux-*/include/asm")
        if not (header := folder / "perf_regs.h").exists():
            assert not ours
            continue
        source = subprocess.check_output(["gcc", "-E", "-P", header], text=True)
        theirs, bit = {}, -1
        for name, given in re.findall(r"^\s*PERF_REG_\w+?_(\w+)(?: *= *(\d+))?,", source, re.M):
            bit = int(given) if given else bit + 1
            # The kernel also numbers its own counters, and what the other word size has.
            with contextlib.suppress(RpcError):
                theirs[table.register(in_kernel(cpu, name.lower())).name] = bit
        assert ours == theirs, cpu
