"""The system calls of i386. python-ptrace's table ends at 319, and has names of its own."""

import struct
from collections.abc import Sequence

from ncai_server.linux.syscalls import Call, Reader, Table

# In order from 0, as in the kernel's asm/unistd_32.h.
_NAMES = """
    restart_syscall exit fork read write open close waitpid creat link unlink execve chdir time
    mknod chmod lchown break oldstat lseek getpid mount umount setuid getuid stime ptrace alarm
    oldfstat pause utime stty gtty access nice ftime sync kill rename mkdir rmdir dup pipe times
    prof brk setgid getgid signal geteuid getegid acct umount2 lock ioctl fcntl mpx setpgid ulimit
    oldolduname umask chroot ustat dup2 getppid getpgrp setsid sigaction sgetmask ssetmask setreuid
    setregid sigsuspend sigpending sethostname setrlimit getrlimit getrusage gettimeofday
    settimeofday getgroups setgroups select symlink oldlstat readlink uselib swapon reboot readdir
    mmap munmap truncate ftruncate fchmod fchown getpriority setpriority profil statfs fstatfs
    ioperm socketcall syslog setitimer getitimer stat lstat fstat olduname iopl vhangup idle vm86old
    wait4 swapoff sysinfo ipc fsync sigreturn clone setdomainname uname modify_ldt adjtimex mprotect
    sigprocmask create_module init_module delete_module get_kernel_syms quotactl getpgid fchdir
    bdflush sysfs personality afs_syscall setfsuid setfsgid _llseek getdents _newselect flock msync
    readv writev getsid fdatasync _sysctl mlock munlock mlockall munlockall sched_setparam
    sched_getparam sched_setscheduler sched_getscheduler sched_yield sched_get_priority_max
    sched_get_priority_min sched_rr_get_interval nanosleep mremap setresuid getresuid vm86
    query_module poll nfsservctl setresgid getresgid prctl rt_sigreturn rt_sigaction rt_sigprocmask
    rt_sigpending rt_sigtimedwait rt_sigqueueinfo rt_sigsuspend pread64 pwrite64 chown getcwd capget
    capset sigaltstack sendfile getpmsg putpmsg vfork ugetrlimit mmap2 truncate64 ftruncate64 stat64
    lstat64 fstat64 lchown32 getuid32 getgid32 geteuid32 getegid32 setreuid32 setregid32 getgroups32
    setgroups32 fchown32 setresuid32 getresuid32 setresgid32 getresgid32 chown32 setuid32 setgid32
    setfsuid32 setfsgid32 pivot_root mincore madvise getdents64 fcntl64 - - gettid readahead
    setxattr lsetxattr fsetxattr getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
    removexattr lremovexattr fremovexattr tkill sendfile64 futex sched_setaffinity sched_getaffinity
    set_thread_area get_thread_area io_setup io_destroy io_getevents io_submit io_cancel fadvise64 -
    exit_group lookup_dcookie epoll_create epoll_ctl epoll_wait remap_file_pages set_tid_address
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete clock_settime
    clock_gettime clock_getres clock_nanosleep statfs64 fstatfs64 tgkill utimes fadvise64_64 vserver
    mbind get_mempolicy set_mempolicy mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify
    mq_getsetattr kexec_load waitid - add_key request_key keyctl ioprio_set ioprio_get inotify_init
    inotify_add_watch inotify_rm_watch migrate_pages openat mkdirat mknodat fchownat futimesat
    fstatat64 unlinkat renameat linkat symlinkat readlinkat fchmodat faccessat pselect6 ppoll
    unshare set_robust_list get_robust_list splice sync_file_range tee vmsplice move_pages getcpu
    epoll_pwait utimensat signalfd timerfd_create eventfd fallocate timerfd_settime timerfd_gettime
    signalfd4 eventfd2 epoll_create1 dup3 pipe2 inotify_init1 preadv pwritev rt_tgsigqueueinfo
    perf_event_open recvmmsg fanotify_init fanotify_mark prlimit64 name_to_handle_at
    open_by_handle_at clock_adjtime syncfs sendmmsg setns process_vm_readv process_vm_writev kcmp
    finit_module sched_setattr sched_getattr renameat2 seccomp getrandom memfd_create bpf execveat
    socket socketpair bind connect listen accept4 getsockopt setsockopt getsockname getpeername
    sendto sendmsg recvfrom recvmsg shutdown userfaultfd membarrier mlock2 copy_file_range preadv2
    pwritev2 pkey_mprotect pkey_alloc pkey_free statx arch_prctl io_pgetevents rseq - - - - - -
    semget semctl shmget shmctl shmat shmdt msgget msgsnd msgrcv msgctl clock_gettime64
    clock_settime64 clock_adjtime64 clock_getres_time64 clock_nanosleep_time64 timer_gettime64
    timer_settime64 timerfd_gettime64 timerfd_settime64 utimensat_time64 pselect6_time64
    ppoll_time64 - io_pgetevents_time64 recvmmsg_time64 mq_timedsend_time64 mq_timedreceive_time64
    semtimedop_time64 rt_sigtimedwait_time64 futex_time64 sched_rr_get_interval_time64
"""

# Beside those whose names just end in 32 or _time64.
_VARIANTS = {
    **{
        f"{name}64": name
        for name in (
            *("stat", "lstat", "fstat", "statfs", "fstatfs", "truncate", "ftruncate", "fcntl"),
            *("sendfile", "clock_gettime", "clock_settime", "clock_adjtime", "timer_gettime"),
            *("timer_settime", "timerfd_gettime", "timerfd_settime"),
        )
    },
    "_llseek": "lseek",
    "_newselect": "select",
    "fadvise64_64": "fadvise64",
    "fstatat64": "newfstatat",
    "mmap2": "mmap",
    "recv": "recvfrom",
    "send": "sendto",
    "sigreturn": "rt_sigreturn",
    "ugetrlimit": "getrlimit",
    "waitpid": "wait4",
}

# In order from 1, as in linux/net.h, each with its count of arguments.
_SOCKET_CALLS = (
    *(("socket", 3), ("bind", 3), ("connect", 3), ("listen", 2), ("accept", 3)),
    *(("getsockname", 3), ("getpeername", 3), ("socketpair", 4), ("send", 4), ("recv", 4)),
    *(("sendto", 6), ("recvfrom", 6), ("shutdown", 2), ("setsockopt", 5), ("getsockopt", 5)),
    *(("sendmsg", 3), ("recvmsg", 3), ("accept4", 4), ("recvmmsg", 5), ("sendmmsg", 4)),
)

# As in linux/ipc.h, each with where its arguments are among those of `ipc`.
_IPC_CALLS = {
    1: ("semop", (1, 4, 2)),
    2: ("semget", (1, 2, 3)),
    3: ("semctl", (1, 2, 3, 4)),
    4: ("semtimedop", (1, 4, 2, 5)),
    11: ("msgsnd", (1, 4, 2, 3)),
    12: ("msgrcv", (1, 4, 2, 5, 3)),
    13: ("msgget", (1, 2)),
    14: ("msgctl", (1, 2, 4)),
    21: ("shmat", (1, 4, 2)),
    22: ("shmdt", (4,)),
    23: ("shmget", (1, 2, 3)),
    24: ("shmctl", (1, 2, 4)),
}
_INNER = frozenset(name for name, _ in (*_SOCKET_CALLS, *_IPC_CALLS.values()))


class _I386(Table):
    def _kind_of(self, name: str) -> str:
        return _VARIANTS.get(name) or name.removesuffix("_time64").removesuffix("32")

    def knows(self, name: str) -> bool:
        return name in _INNER or super().knows(name)

    def call(self, number: int, arguments: Sequence[int], read: Reader) -> Call:
        outer = self.name(number)
        if outer == "socketcall":
            inner = _socket_call(arguments, read)
        elif outer == "ipc":
            inner = _ipc_call(arguments, read)
        else:
            inner = None
        if inner:
            return Call(inner[0], self._kind_of(inner[0]), inner[1], outer)
        # The first `mmap` and `select` take the address of their arguments.
        if count := {"mmap": 6, "select": 5}.get(outer):
            arguments = _words(read, arguments[0], count) or arguments[:1]
        return Call(outer, self._kind_of(outer), arguments)


def _socket_call(arguments: Sequence[int], read: Reader) -> tuple[str, Sequence[int]] | None:
    if not 1 <= arguments[0] <= len(_SOCKET_CALLS):
        return None
    name, count = _SOCKET_CALLS[arguments[0] - 1]
    own = _words(read, arguments[1], count)
    return (name, own) if own else None


def _ipc_call(arguments: Sequence[int], read: Reader) -> tuple[str, Sequence[int]] | None:
    version, number = divmod(arguments[0], 1 << 16)
    if number not in _IPC_CALLS:
        return None
    name, places = _IPC_CALLS[number]
    own = [arguments[place] for place in places]
    if name == "semctl":
        own[3:] = _words(read, own[3], 1)
    elif name == "msgrcv" and not version:
        if not (buffer_and_type := _words(read, own[1], 2)):
            return None
        own[1], own[3] = buffer_and_type
    return name, own


def _words(read: Reader, address: int, count: int) -> Sequence[int]:
    data = read(address, 4 * count)
    return struct.unpack(f"<{count}I", data) if len(data) == 4 * count else ()


TABLE = _I386({n: name for n, name in enumerate(_NAMES.split()) if name != "-"}, word_size=4)
