/* What jitort calls in macOS's system library and Linux lacks, for a Mac with 6 + 4 fast cores and 8 slow ones. */
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
const uint32_t _FE_DFL_ENV[16] = {0x37f, 0, 0xffff, 0, 0, 0, 0, 0x1f80};
#else
const uint32_t _FE_DFL_ENV[16] = {0};
#endif

static const struct { const char *name, *text; int32_t number; } values[] = {
    {"machdep.cpu.brand_string", "Apple M99", 0}, {"hw.nperflevels", 0, 3},
    {"hw.perflevel0.name", "Super", 0},           {"hw.perflevel0.physicalcpu", 0, 6},
    {"hw.perflevel1.name", "Performance", 0},     {"hw.perflevel1.physicalcpu", 0, 4},
    {"hw.perflevel2.name", "Efficiency", 0},      {"hw.perflevel2.physicalcpu", 0, 8},
    {"hw.optional.arm.FEAT_BF16", 0, 1},          {"hw.optional.arm.FEAT_I8MM", 0, 0},
};

int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size) {
    for (size_t n = 0; n < sizeof values / sizeof *values && !new_value && !new_size; n++)
        if (!strcmp(name, values[n].name)) {
            *size = values[n].text ? strlen(values[n].text) + 1 : sizeof(int32_t);
            memcpy(value, values[n].text ? (const void *)values[n].text : &values[n].number, *size);
            return 0;
        }
    return -1;
}

sem_t *dispatch_semaphore_create(long count) {
    sem_t *semaphore = malloc(sizeof *semaphore);
    sem_init(semaphore, 0, count);
    return semaphore;
}

long dispatch_semaphore_wait(sem_t *semaphore, uint64_t until) {
    if (until != UINT64_MAX) abort();
    return sem_wait(semaphore);
}

long dispatch_semaphore_signal(sem_t *semaphore) { return sem_post(semaphore); }
void dispatch_release(sem_t *semaphore) { free(semaphore); }
void sys_icache_invalidate(char *start, size_t size) { __builtin___clear_cache(start, start + size); }
size_t pthread_get_stacksize_np(void *thread) { return thread ? 512 << 10 : 0; }
