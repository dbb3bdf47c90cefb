// SPDX-License-Identifier: GPL-2.0

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    proto_test::fuzz::connect_data(bytes);
});
