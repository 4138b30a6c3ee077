//! The native runner on the X5, the RK3588, AXCL and Hailo, against the stand-in libraries of `files/npus`.
//!
//! Runners and stand-ins are compiled against the vendors' own headers, which no package registry has, so these tests
//! are slow ones. They download the catalog's sources, unless `BOARDRIG_SUPPLIED` has `SOURCE.tar` with a source's files.

mod calls;
mod scores;

use crate::stacks::{stand_in, with_stubs};
use crate::support::Rig;

/// One vendor's library.
struct Vendor {
    /// The catalog has the step `NAME-runner` and the source `NAME-headers`.
    name: &'static str,
    library: &'static str,
    stub: &'static str,
}

const X5: Vendor = Vendor { name: "hb-dnn", library: "libdnn.so", stub: include_str!("../files/npus/hb_dnn.c") };
const RKNN: Vendor = Vendor { name: "rknn", library: "librknnrt.so", stub: include_str!("../files/npus/rknn.c") };
const AXCL: Vendor = Vendor { name: "axcl", library: "libaxcl_rt.so", stub: include_str!("../files/npus/axcl.c") };
const HAILO: Vendor = Vendor { name: "hailort", library: "libhailort.so", stub: include_str!("../files/npus/hailo.c") };

const SANITIZED: &str = "gcc -g -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -ffp-contract=off \
                         -fsanitize=address,undefined -fno-sanitize-recover=all";

impl Vendor {
    fn supplied_headers(&self) -> String {
        let source = format!("{}-headers", self.name);
        let folders = std::env::var_os("BOARDRIG_SUPPLIED").unwrap_or_default();
        if !std::env::split_paths(&folders).any(|folder| folder.join(format!("{source}.tar")).is_file()) {
            return String::new();
        }
        format!(
            "{{kind: source, name: {source}, supplied: {{file: {source}.tar, from: the vendor}}, unpack: true}}\n---\n"
        )
    }

    /// A step of this name that builds the catalog's runner under the sanitizers.
    fn sanitized_runner(&self, step: &str) -> String {
        format!(
            "kind: step
name: {step}
extends: {}-runner
toolchain: host
run: |
  {SANITIZED} -I {{{{ inputs.core }}}} -isystem {{{{ inputs.headers }}}} {{{{ inputs.core }}}}/*.c {{{{ inputs.runtime }}}} \\
    -ldl -lm -o {{{{ out }}}}/runner
  uname -m > {{{{ out }}}}/arch
---
",
            self.name
        )
    }

    /// A catalog type on this machine, with the stand-in library and these changes to its probes.
    fn board(&self, board_type: &str, probes: &str) -> String {
        let library = format!("@TMP@/project/out/stub/{}", self.library);
        stand_in(board_type, &format!("probes: {probes}, params: {{npu_library: '{library}'}}"))
    }

    /// A project with these recipes, and the stand-in library in `out/stub`.
    fn project(&self, recipes: &str) -> Rig {
        let Vendor { name, library, stub } = self;
        let rig = with_stubs(&format!(
            "{}kind: step
name: stub
inputs: {{stub: ./files/stub, headers: {name}-headers}}
run: {SANITIZED} -shared -fPIC -isystem {{{{ inputs.headers }}}} {{{{ inputs.stub }}}}/stub.c -lm -o {{{{ out }}}}/{library}
---
{recipes}",
            self.supplied_headers()
        ));
        rig.write("recipes/files/stub/stub.c", stub);
        rig.write("recipes/files/stub/stub.h", include_str!("../files/npus/stub.h"));
        rig.write("recipes/files/maps.py", include_str!("../files/npus/maps.py"));
        rig.json(&["run", "stub"], 0);
        rig
    }
}
