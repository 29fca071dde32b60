/* races SCENE: what a debugger meets only when two things happen at once. */
#include "common.h"
#include "cpu.h"
#include <setjmp.h>
#include <sys/mman.h>

FUNCTION(wide, WIDE_INT);
FUNCTION(raw_read, SYSCALL_NUMBER(SYS_read) LABEL(read_syscall) SYSCALL "; ret");
int wide(void);
long raw_read(int, void *, long);

static char **arguments;
static volatile long handled;
static jmp_buf escape;
unsigned char *generated;

VISIBLE void work(void) { __asm__ volatile(""); }
VISIBLE void jump_out(void) { longjmp(escape, 1); }
VISIBLE void leave_by_longjmp(void) { __asm__ volatile(LABEL(jumping) CALL "jump_out" ::: CALL_CLOBBERS); }
static void count(int number, siginfo_t *info, void *context) { handled++; }

static void *idle(void *unused) { return pause(), unused; }

static void *run_again(void *scene) {
    usleep(500);
    execl(arguments[0], arguments[0], scene, NULL);
    return NULL;
}

static void *fork_for_ever(void *unused) {
    for (;;)
        if (!fork()) work(), _exit(0);
}

static void *storm(void *victim) {
    while (handled < 400) pthread_kill(*(pthread_t *)victim, handled & 1 ? SIGUSR1 : SIGUSR2), usleep(50);
    say("calm\n");
    return NULL;
}

int main(int argc, char **argv) {
    static pthread_t id, self;
    const char *scene = argv[1];
    int status, killed = 0;
    sigset_t trap;
    arguments = argv;
    if (!strcmp(scene, "exec-loop") || !strcmp(scene, "again")) {
        if (strcmp(scene, "again")) say("ready\n");
        for (int i = 0; i < 8; i++) pthread_create(&id, NULL, idle, NULL);
        pthread_create(&id, NULL, run_again, "again");
        pause();
    } else if (!strcmp(scene, "fork-and-exec")) {
        pthread_create(&id, NULL, fork_for_ever, NULL);
        run_again("reap");
    } else if (!strcmp(scene, "reap")) {
        while (wait(&status) > 0) killed += WIFSIGNALED(status);
        say("%d killed\n", killed);
    } else if (!strcmp(scene, "pending-trap")) {
        sigemptyset(&trap), sigaddset(&trap, SIGTRAP), sigprocmask(SIG_BLOCK, &trap, NULL);
        raise(SIGTRAP);
        say("%x\n", wide());
    } else if (!strcmp(scene, "storm")) {
        handle(SIGUSR1, count, SA_RESTART), handle(SIGUSR2, count, SA_RESTART);
        self = pthread_self();
        pthread_create(&id, NULL, storm, &self);
        say("read %ld\n", raw_read(STDIN_FILENO, &status, 1));
    } else if (!strcmp(scene, "shared-code")) {
        int all = PROT_READ | PROT_WRITE | PROT_EXEC;
        generated = mmap(NULL, 4096, all, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        memcpy(generated, CODE_THAT_CALLS, sizeof CODE_THAT_CALLS);
        __builtin___clear_cache(generated, generated + sizeof CODE_THAT_CALLS);
        work();
        ((void (*)(void))(generated + CODE_THAT_CALLS_ENTRY))();
    } else if (!strcmp(scene, "longjmp")) {
        if (!setjmp(escape)) leave_by_longjmp();
        say("escaped\n");
    } else if (!strcmp(scene, "vforks")) {
        for (say("ready\n");; wait(NULL))
            if (!vfork()) work(), _exit(0);
    }
    return 0;
}
