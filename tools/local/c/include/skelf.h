/* libskelf: Skelf as function calls, for programs on the machine where `skelf serve` runs.
 *
 * A handle belongs to one thread at a time. It connects again by itself after a server restart or a
 * fork. Keys have 1 to 250 bytes, and values up to 1 MiB. An expiry is 0 for never, seconds from
 * now up to 30 days, and a Unix time beyond that. Any pointer marked "optional" may be NULL.
 */
#ifndef SKELF_H
#define SKELF_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct skelf skelf;

/* Only after SKELF_OUTCOME_UNKNOWN may a call that failed have changed anything. */
typedef enum {
    SKELF_OK = 0,
    SKELF_NOT_FOUND = 1,
    SKELF_EXISTS = 2,    /* the key exists, or its version has changed */
    SKELF_TOO_LARGE = 3, /* the value is over 1 MiB, or does not fit the buffer of skelf_get */
    SKELF_BAD_KEY = 4,
    SKELF_NOT_A_NUMBER = 5,
    SKELF_FULL = 6,
    SKELF_DENIED = 7,
    SKELF_UNREACHABLE = 8,
    SKELF_OUTCOME_UNKNOWN = 9,
    SKELF_REFUSED = 10
} skelf_status;

typedef enum {
    SKELF_SET = 0,
    SKELF_ADD = 1,
    SKELF_REPLACE = 2,
    SKELF_APPEND = 3,
    SKELF_PREPEND = 4,
    SKELF_IF_VERSION = 5
} skelf_mode;

typedef struct {
    size_t length; /* of the whole value */
    uint64_t version;
    uint32_t flags;
} skelf_item;

/* Connects with the credential in the file at `path`, or in the file $SKELF_CREDENTIAL if it is
 * NULL. */
skelf_status skelf_open(const char *path, skelf **handle);
void skelf_close(skelf *handle);

/* Why this thread's last failed call failed. It lasts until the next failure in this thread. */
const char *skelf_error(void);

/* NULL if protection keys close the shared memory outside calls; otherwise, what is lost without
 * them. */
const char *skelf_protection_warning(void);

/* Copies the value to `value`. If it does not fit, `item` (optional) still says how long it is. */
skelf_status skelf_get(skelf *handle, const void *key, size_t key_length, void *value,
                       size_t capacity, skelf_item *item);

skelf_status skelf_set(skelf *handle, const void *key, size_t key_length, const void *value,
                       size_t length);

/* `version` (optional) receives the new version. With SKELF_IF_VERSION it first gives the expected
 * one. */
skelf_status skelf_store(skelf *handle, skelf_mode mode, const void *key, size_t key_length,
                         const void *value, size_t length, uint32_t flags, uint32_t expiry,
                         uint64_t *version);

skelf_status skelf_delete(skelf *handle, const void *key, size_t key_length);
skelf_status skelf_touch(skelf *handle, const void *key, size_t key_length, uint32_t expiry);

/* Change a decimal value. An absent key becomes `*initial` (optional). `result` is optional too. */
skelf_status skelf_increment(skelf *handle, const void *key, size_t key_length, uint64_t delta,
                             const uint64_t *initial, uint64_t *result);
skelf_status skelf_decrement(skelf *handle, const void *key, size_t key_length, uint64_t delta,
                             const uint64_t *initial, uint64_t *result);

/* Removes every record of table 0. */
skelf_status skelf_flush(skelf *handle);

#ifdef __cplusplus
}
#endif

#endif
