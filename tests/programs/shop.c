// The service that docs/guide-remote.md attaches to.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct request {
    const char *path;
    int length;
};

struct {
    int port, log_level;
} config = {8080, 0};

int lookup(const char *path) { return !strcmp(path, "/cart"); }

int handle(struct request *request) {
    int found = lookup(request->path);
    return found ? 200 : 404;
}

int main(void) {
    struct request requests[] = {{"/cart", 120}, {"/upload", 9000}};
    puts("ready");
    fflush(stdout);
    for (unsigned n = 0;; n++) {
        usleep(50000);
        handle(&requests[n % 2]);
    }
}
