/* An ordinary libmemcached program, which knows nothing of Skelf. */
#include <assert.h>
#include <libmemcached/memcached.h>
#include <stdlib.h>
#include <string.h>

#define TEXT(literal) literal, sizeof literal - 1

int main(void) {
    /* It is given no server, so whatever works has gone through the preloaded library. */
    memcached_st *cache = memcached_create(NULL);
    memcached_return_t status;
    size_t length;
    uint32_t flags;
    uint64_t count;

    assert(memcached_set(cache, TEXT("a"), TEXT("one"), 0, 5) == MEMCACHED_SUCCESS);
    assert(memcached_add(cache, TEXT("a"), TEXT("x"), 0, 0) == MEMCACHED_NOTSTORED);
    assert(memcached_replace(cache, TEXT("b"), TEXT("x"), 0, 0) == MEMCACHED_NOTSTORED);
    assert(memcached_prepend_by_key(cache, TEXT("group"), TEXT("a"), TEXT("n"), 0, 0) ==
           MEMCACHED_SUCCESS);
    char *value = memcached_get(cache, TEXT("a"), &length, &flags, &status);
    assert(status == MEMCACHED_SUCCESS && length == 4 && flags == 5 && !strcmp(value, "none"));
    free(value);
    assert(!memcached_get(cache, TEXT("b"), &length, &flags, &status) &&
           status == MEMCACHED_NOTFOUND);

    assert(memcached_increment(cache, TEXT("b"), 1, &count) == MEMCACHED_NOTFOUND);
    assert(memcached_increment_with_initial(cache, TEXT("b"), 1, 10, 0, &count) ==
           MEMCACHED_SUCCESS);
    assert(memcached_decrement(cache, TEXT("b"), 3, &count) == MEMCACHED_SUCCESS && count == 7);

    const char *keys[] = {"a", "absent", "b"};
    size_t lengths[] = {1, 6, 1};
    assert(memcached_mget(cache, keys, lengths, 3) == MEMCACHED_SUCCESS);
    memcached_result_st *result = memcached_fetch_result(cache, NULL, &status);
    assert(!strcmp(memcached_result_key_value(result), "a") &&
           memcached_result_key_length(result) == 1);
    assert(!memcmp(memcached_result_value(result), "none", 4) &&
           memcached_result_flags(result) == 5);
    uint64_t cas = memcached_result_cas(result);
    char key[MEMCACHED_MAX_KEY];
    size_t key_length;
    value = memcached_fetch(cache, key, &key_length, &length, &flags, &status);
    assert(key_length == 1 && key[0] == 'b' && value[0] == '7');
    free(value);
    assert(!memcached_fetch_result(cache, result, &status) && status == MEMCACHED_END);

    assert(memcached_cas(cache, TEXT("a"), TEXT("two"), 0, 0, cas) == MEMCACHED_SUCCESS);
    assert(memcached_cas(cache, TEXT("a"), TEXT("three"), 0, 0, cas) == MEMCACHED_DATA_EXISTS);
    assert(memcached_touch(cache, TEXT("b"), 1000) == MEMCACHED_SUCCESS);
    assert(memcached_delete(cache, TEXT("b"), 0) == MEMCACHED_SUCCESS);
    assert(memcached_exist(cache, TEXT("b")) == MEMCACHED_NOTFOUND);

    memcached_callback_set(cache, MEMCACHED_CALLBACK_NAMESPACE, "shop.");
    assert(memcached_set(cache, TEXT("a"), TEXT("prefixed"), 0, 0) == MEMCACHED_SUCCESS);
    memcached_free(cache);
    return 0;
}
