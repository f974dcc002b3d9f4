//! The kernel's memmove, memset and memcmp, run on the host against the standard library's.
#![allow(unsafe_code)]

std::arch::global_asm!(include_str!("../../../kernel/main/src/memory/copy.s"));

unsafe extern "C" {
    fn skelf_move(to: *mut u8, from: *const u8, length: usize) -> *mut u8;
    fn skelf_fill(to: *mut u8, byte: i32, length: usize) -> *mut u8;
    fn skelf_compare(left: *const u8, right: *const u8, length: usize) -> i32;
}

const LENGTH_MAX: usize = 170;

fn pattern() -> Vec<u8> {
    (0..3 * LENGTH_MAX + 2).map(|index| (index % 251) as u8).collect()
}

#[test]
fn a_move_is_exact_at_every_length_and_overlap() {
    let (pattern, from) = (pattern(), LENGTH_MAX + 1);
    for length in 0..=LENGTH_MAX {
        for to in from - length - 1..=from + length + 1 {
            let (mut ours, mut expected) = (pattern.clone(), pattern.clone());
            expected.copy_within(from..from + length, to);
            let base = ours.as_mut_ptr();
            // SAFETY: both ranges lie inside the vector, as `copy_within` has just shown.
            unsafe { assert_eq!(skelf_move(base.add(to), base.add(from), length), base.add(to)) };
            assert_eq!(ours, expected, "{length} bytes to {to}");
        }
    }
}

#[test]
fn a_fill_touches_only_its_range() {
    for length in 0..=LENGTH_MAX {
        let (mut ours, mut expected) = (pattern(), pattern());
        expected[33..33 + length].fill(0xfe);
        // SAFETY: the range lies inside the vector.
        unsafe { skelf_fill(ours.as_mut_ptr().add(33), -2, length) };
        assert_eq!(ours, expected, "{length} bytes");
    }
}

#[test]
fn the_first_difference_in_range_decides_a_comparison() {
    let left = pattern();
    for length in 0..=LENGTH_MAX {
        for first in 0..=length {
            let mut right = left.clone();
            right[first] ^= 0x80;
            right[first + 1..].fill(0x7f);
            // SAFETY: both vectors are longer than `length`.
            let order = unsafe { skelf_compare(left.as_ptr(), right.as_ptr(), length) };
            assert_eq!(order.cmp(&0), left[..length].cmp(&right[..length]), "{first} of {length}");
        }
    }
}
