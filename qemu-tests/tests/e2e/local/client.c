/* A C client of libskelf, in the roles that the tests need. The first argument picks one. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <skelf.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEXT(literal) literal, sizeof literal - 1
#define EXPECT(status, call)                                                                       \
    do {                                                                                           \
        if ((call) != (status)) {                                                                  \
            fprintf(stderr, "line %d: last error: %s\n", __LINE__, skelf_error());                 \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static skelf *db;
static unsigned char buffer[1 << 20];

static void tour(void) {
    skelf_item item;
    uint64_t version, count, seven = 7;
    EXPECT(SKELF_NOT_FOUND, skelf_get(db, TEXT("c"), buffer, sizeof buffer, NULL));
    EXPECT(SKELF_OK, skelf_store(db, SKELF_ADD, TEXT("c"), TEXT("from"), 42, 0, &version));
    EXPECT(SKELF_EXISTS, skelf_store(db, SKELF_ADD, TEXT("c"), TEXT("x"), 0, 0, NULL));
    EXPECT(SKELF_OK, skelf_store(db, SKELF_APPEND, TEXT("c"), TEXT(" C"), 0, 0, NULL));
    EXPECT(SKELF_EXISTS, skelf_store(db, SKELF_IF_VERSION, TEXT("c"), TEXT("x"), 0, 0, &version));
    EXPECT(SKELF_TOO_LARGE, skelf_get(db, TEXT("c"), NULL, 0, &item));
    assert(item.length == 6 && item.flags == 42 && item.version > version);
    EXPECT(SKELF_NOT_A_NUMBER, skelf_increment(db, TEXT("c"), 1, NULL, NULL));
    EXPECT(SKELF_OK, skelf_increment(db, TEXT("n"), 1, &seven, NULL));
    EXPECT(SKELF_OK, skelf_touch(db, TEXT("n"), 1000));
    EXPECT(SKELF_BAD_KEY, skelf_set(db, NULL, 0, NULL, 0));
    /* Parent and child use one handle at once. */
    pid_t child = fork();
    for (int i = 0; i < 200; i++) EXPECT(SKELF_OK, skelf_increment(db, TEXT("n"), 1, NULL, NULL));
    if (child == 0) _exit(0);
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
    EXPECT(SKELF_OK, skelf_decrement(db, TEXT("n"), 2, NULL, &count));
    assert(count == 405);
    EXPECT(SKELF_OK, skelf_delete(db, TEXT("n")));
    EXPECT(SKELF_NOT_FOUND, skelf_delete(db, TEXT("n")));
    skelf_close(db);
}

/* Writes until it is killed. A value is one byte repeated, and that byte gives its length. The file
 * shows the test how many increments were acknowledged, and whether a call was under way. */
static void churn(const char *name, const char *path) {
    volatile uint64_t *shown =
        mmap(NULL, 16, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    assert(shown != MAP_FAILED);
    srand(atoi(name));
    for (;;) {
        char key[] = {'k', '0' + rand() % 8};
        uint64_t fill = rand() % 256, one = 1, count;
        size_t length = 1 + fill * fill * 3;
        memset(buffer, fill, length);
        shown[1] = 1;
        EXPECT(SKELF_OK, skelf_increment(db, name, strlen(name), 1, &one, &count));
        shown[1] = 0, shown[0] = count, shown[1] = 1;
        EXPECT(SKELF_OK, skelf_set(db, key, 2, buffer, length));
        EXPECT(SKELF_OK, skelf_get(db, key, 2, buffer, sizeof buffer, NULL));
        shown[1] = 0;
    }
}

static unsigned char *find_mapping(const char *name, size_t *length) {
    char line[512];
    size_t start, end;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, name) && sscanf(line, "%zx-%zx", &start, &end) == 2) {
            fclose(maps);
            *length = end - start;
            return (unsigned char *)start;
        }
    abort();
}

/* Overwrites its rings, half the time with counts that could be true, and wakes the server. */
static void scribble(void) {
    size_t length;
    unsigned char *heap = find_mapping("skelf-heap", &length);
    assert(mprotect(heap, 4096, PROT_READ | PROT_WRITE) != 0);
    for (int key = 1; key < 16 && !skelf_protection_warning(); key++) pkey_set(key, 0);
    for (int round = 0; round < 100; round++) {
        unsigned *link = (unsigned *)find_mapping("skelf-link", &length);
        for (size_t i = 1024; i < length / 4; i++) link[i] = rand();
        for (size_t i = 0; i < 1024; i++) link[i] = round % 2 ? rand() : rand() % 60000;
        for (int fd = 3; fd < 8; fd++) (void)!write(fd, "", 1);
        usleep(1000);
        skelf_close(db);
        EXPECT(SKELF_OK, skelf_open(NULL, &db));
    }
}

/* Gets under a filter that kills the process at any system call but its exit. Reading the clock is
 * allowed too, since that is a system call only on machines whose counter Linux distrusts. */
static void silent(void) {
    EXPECT(SKELF_OK, skelf_set(db, TEXT("silent"), TEXT("x")));
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    for (int i = 0; i < 100000; i++)
        EXPECT(SKELF_OK, skelf_get(db, TEXT("silent"), buffer, 1, NULL));
    _exit(0);
}

int main(int argc, char **argv) {
    assert(argc > 1);
    EXPECT(SKELF_OK, skelf_open(NULL, &db));
    size_t length;
    if (!strcmp(argv[1], "tour")) tour();
    if (!strcmp(argv[1], "silent")) silent();
    if (!strcmp(argv[1], "churn")) churn(argv[2], argv[3]);
    if (!strcmp(argv[1], "scribble")) signal(SIGPIPE, SIG_IGN), scribble();
    if (!strncmp(argv[1], "stray", 5)) {
        EXPECT(SKELF_OK, skelf_set(db, TEXT("stray"), TEXT("x")));
        EXPECT(SKELF_OK, skelf_get(db, TEXT("stray"), buffer, 1, NULL));
        puts(skelf_protection_warning() ? skelf_protection_warning() : "protected");
        fflush(stdout);
        volatile unsigned char *heap = find_mapping("skelf-heap", &length);
        if (!strcmp(argv[1], "stray-write")) *heap = 0;
        (void)*heap;
    }
    return 0;
}
