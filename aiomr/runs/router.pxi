# The choice of a key's partition, which is part of `_keys.pyx`.

cdef inline u64 leading_word(const u8* data, size_t size) noexcept:
    """The first eight bytes as a number. Where two of these differ, they are in the order of their keys."""
    cdef u64 word = 0
    if size >= 8:
        return swap64(load64(data))
    memcpy(&word, data, size)
    return swap64(word)


@cython.final
cdef class Router:
    """Checks keys against a Partitioning, and finds their partitions."""

    def __init__(self, partitioning):
        self.partitioning = partitioning
        self.route_fields, self.least_fields = partitioning.route_fields, partitioning.least_fields
        self.reducers = partitioning.reducers
        self.custom = partitioning.partition is not None
        self.sort_values = partitioning.sort_values
        self.cuts = None if partitioning.cuts is None else [bytes(cut) for cut in partitioning.cuts]
        for cut in self.cuts or ():
            store64(extend(&self.cut_words, 8), leading_word(<bytes>cut, len(cut)))

    def __dealloc__(self):
        release(&self.cut_words)
        release(&self.scratch)

    cdef int check(self, object key, const u8* data, size_t size) except -1:
        if self.least_fields and not prefix_size(data, size, self.least_fields):
            raise self.partitioning.too_few_fields(key)
        return 0

    cdef long partition(self, const u8* data, size_t size) except -1:
        if self.reducers == 1 and not self.custom:
            return 0
        if self.route_fields or self.sort_values:
            size = prefix_size(data, size, self.route_fields)
        if self.cuts is not None and not self.custom:
            return self.find_range(data, size)
        self.scratch.size = 0
        put(&self.scratch, data, size)
        if self.custom:
            if self.route_fields:
                put_byte(&self.scratch, END)
            return self.partitioning.ask_partition(read_key(self.scratch.data, self.scratch.size, NULL, 0))
        remove_desc(self.scratch.data, size)
        return <u64>hash_bytes(self.scratch.data, size) * self.reducers >> 32

    cdef size_t find_range(self, const u8* route, size_t size) noexcept:
        """How many cuts are at or below the route. Leading words settle most keys, without a branch."""
        cdef const u64* words = <u64*>self.cut_words.data
        cdef u64 word = leading_word(route, size)
        cdef size_t middle, low = 0, high = len(self.cuts), left = high
        while left:
            low += (left - left // 2) * (words[low + left // 2] < word)
            left //= 2
        if low == high or words[low] > word:
            return low
        while low < high:
            middle = (low + high) // 2
            cut = self.cuts[middle]
            if compare(route, size, <u8*>PyBytes_AS_STRING(cut), PyBytes_GET_SIZE(cut)) < 0:
                high = middle
            else:
                low = middle + 1
        return low
