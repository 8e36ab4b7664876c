//! Runs the target that `$SANDGATE_FUZZ` names. `hack/fuzz` builds and starts this.

#![no_main]

use std::{env, sync::LazyLock};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = env::var("SANDGATE_FUZZ").unwrap_or_default();
    sandgate::fuzz::TARGETS.iter().find(|(known, _)| *known == name).expect("no such target").1
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
