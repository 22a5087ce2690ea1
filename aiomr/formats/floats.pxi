# `repr` of a float, several times faster than Python's own. The digits are found by Raffaello Giulietti's
# Schubfach method: the shortest decimal that reads back as the same float, and the nearest of those.

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

cdef extern from *:
    ctypedef unsigned long long uint128 "unsigned __int128"

cdef enum:
    LONGEST_FLOAT = 24
    LOWEST_POWER = -292
    POWER_COUNT = 617

# The leading 128 bits of each power of ten, rounded up. Zero until first needed.
cdef uint128 powers_of_ten[POWER_COUNT]

cdef const char* DIGIT_PAIRS = (
    b"00010203040506070809101112131415161718192021222324252627282930313233343536373839404142434445464748495051"
    b"525354555657585960616263646566676869707172737475767778798081828384858687888990919293949596979899"
)


cdef inline int log2_of_power(int power) noexcept:
    return (power * 1741647) >> 19


cdef int compute_power(int power) except -1:
    ten, two, shift = <object>10, <object>2, <object>(127 - log2_of_power(power))
    numerator = ten ** <object>max(power, 0) * two ** max(shift, 0)
    denominator = ten ** <object>max(-power, 0) * two ** max(-shift, 0)
    high, low = divmod(-(-numerator // denominator), two ** 64)
    powers_of_ten[power - LOWEST_POWER] = (<uint128><uint64_t>high << 64) | <uint64_t>low
    return 0


cdef inline uint64_t scale(uint128 power, uint64_t number) noexcept:
    """The top 64 bits of the product, made odd if anything was cut off."""
    cdef uint128 product = (power >> 64) * number + ((<uint128><uint64_t>power * number) >> 64)
    return <uint64_t>(product >> 64) | (<uint64_t>product > 1)


cdef inline uint64_t shortest(uint64_t fraction, int biased, int* exponent) except 0:
    """The digits of a finite float above zero, which is about `digits * 10 ** exponent`."""
    cdef uint64_t significand = fraction | (1ULL << 52) if biased else fraction
    cdef int binary = max(biased, 1) - 1075
    cdef bint lopsided = fraction == 0 and biased > 1  # the float below is nearer than the one above
    cdef int decimal = (binary * 1262611 - (524031 if lopsided else 0)) >> 22
    cdef int shift = binary + log2_of_power(-decimal) + 1
    if powers_of_ten[-decimal - LOWEST_POWER] == 0:
        compute_power(-decimal)
    cdef uint128 power = powers_of_ten[-decimal - LOWEST_POWER]

    # In quarters of a last digit: the float, and the bounds of what reads back as it.
    cdef uint64_t exact = scale(power, (4 * significand) << shift)
    cdef uint64_t lower = scale(power, (4 * significand - 2 + lopsided) << shift) + (significand & 1)
    cdef uint64_t upper = scale(power, (4 * significand + 2) << shift) - (significand & 1)

    cdef uint64_t digits = exact // 40
    cdef bint down = lower <= 40 * digits, up = 40 * digits + 40 <= upper
    if digits and down != up:
        exponent[0] = decimal + 1
        return digits + up
    exponent[0] = decimal
    digits = exact // 4
    down, up = lower <= 4 * digits, 4 * digits + 4 <= upper
    if down != up:
        return digits + up
    return digits + (exact + (digits & 1) > 4 * digits + 2)


cdef inline char* digits_before(char* stop, uint64_t number) noexcept:
    """Write a number so that it ends at `stop`, and return where it starts."""
    cdef uint32_t eight
    while number >= 100_000_000:  # its four pairs do not wait for one another
        stop, eight, number = stop - 8, number % 100_000_000, number // 100_000_000
        memcpy(stop, DIGIT_PAIRS + 2 * (eight // 1_000_000), 2)
        memcpy(stop + 2, DIGIT_PAIRS + 2 * (eight // 10_000 % 100), 2)
        memcpy(stop + 4, DIGIT_PAIRS + 2 * (eight % 10_000 // 100), 2)
        memcpy(stop + 6, DIGIT_PAIRS + 2 * (eight % 100), 2)
    while number >= 100:
        stop -= 2
        memcpy(stop, DIGIT_PAIRS + 2 * (number % 100), 2)
        number //= 100
    memcpy(stop - 2, DIGIT_PAIRS + 2 * number, 2)
    return stop - 1 - (number >= 10)


cdef inline char* put(char* out, const char* text, Py_ssize_t size) noexcept:
    memcpy(out, text, size)
    return out + size


cdef char* put_float(char* out, double number) except NULL:
    """Write at most LONGEST_FLOAT bytes, and return their end."""
    cdef uint64_t bits = 0
    memcpy(&bits, &number, 8)
    cdef uint64_t fraction = bits & ((1ULL << 52) - 1)
    cdef int biased = (bits >> 52) & 0x7FF, exponent = 0
    if biased == 0x7FF and fraction:
        return put(out, b"nan", 3)
    if bits >> 63:
        out = put(out, b"-", 1)
    if biased == 0x7FF:
        return put(out, b"inf", 3)
    if number == 0:
        return put(out, b"0.0", 3)

    cdef uint64_t digits = shortest(fraction, biased, &exponent)
    while digits % 10000 == 0:
        digits //= 10000
        exponent += 4
    while digits % 10 == 0:
        digits //= 10
        exponent += 1
    cdef char text[20]
    cdef char* first = digits_before(text + 20, digits)
    cdef int count = text + 20 - first
    return lay_out(out, first, count, count + exponent)


cdef inline char* lay_out(char* out, const char* digits, int count, int point) noexcept:
    """Write digits whose decimal point stands `point` places after their start, as `repr` does."""
    cdef int power = abs(point - 1)
    if point < -3 or point > 16:
        out = put(out, digits, 1)
        if count > 1:
            out = put(put(out, b".", 1), digits + 1, count - 1)
        out = put(out, b"e+" if point > 0 else b"e-", 2)
        if power >= 100:
            out = put(out, DIGIT_PAIRS + 2 * (power // 100) + 1, 1)
        return put(out, DIGIT_PAIRS + 2 * (power % 100), 2)
    if point <= 0:
        return put(put(out, b"0.000", 2 - point), digits, count)
    if point < count:
        return put(put(put(out, digits, point), b".", 1), digits + point, count - point)
    memset(put(out, digits, count), ord("0"), point - count)
    return put(out + point, b".0", 2)
