//! What a commit needs of the machine that resumes it.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::intercept::clocks::Clocks;
use crate::sys::{cpu, proc};

#[derive(Serialize, Deserialize)]
pub struct Machine {
    features: Vec<String>,
    boot: String,
    /// The program's clocks, and how far they were ahead of the tracer's.
    clocks: Clocks,
    ahead: Clocks,
    binding_area: usize,
}

impl Machine {
    pub fn save(ahead: Clocks) -> Self {
        Self {
            features: cpu::features(),
            boot: proc::boot(),
            clocks: Clocks::now().plus(ahead),
            ahead,
            binding_area: cpu::binding_area(),
        }
    }

    /// One whose registers are taken to be as large as is usual with its features.
    pub fn with_usual_registers(
        features: Vec<String>,
        boot: String,
        clocks: Clocks,
        ahead: Clocks,
    ) -> Self {
        let sizes = [("avx512f", 2688), ("avx", 1088)];
        let usual = sizes.iter().find(|size| features.iter().any(|name| name == size.0));
        Self { binding_area: usual.map_or(576, |size| size.1), features, boot, clocks, ahead }
    }

    pub fn is_sound(&self) -> bool {
        [self.clocks.monotonic, self.clocks.boottime].iter().all(|nanos| nanos >> 62 == 0)
    }

    /// `has_libraries` tells whether a dynamic loader is at work in the job.
    pub fn verify(&self, has_libraries: bool) -> Result<()> {
        let here = cpu::features();
        let missing: Vec<_> =
            self.features.iter().filter(|name| !here.contains(name)).cloned().collect();
        // Without `xsavec`, glibc's loader saves all registers that there are, in the room that it
        // chose at the start.
        let has = |feature: &str| self.features.iter().any(|name| name == feature);
        let saves_all = has_libraries && has("xsave") && !has("xsavec");
        if missing.is_empty() && saves_all && cpu::binding_area() > self.binding_area {
            let why = "this processor has more registers than the program has made room for (XSAVE); use one of the old kind";
            return Err(Error::Refused(why.into()));
        }
        if missing.is_empty() {
            return Ok(());
        }
        let missing = missing.join(", ");
        Err(Error::Refused(format!(
            "this processor lacks {missing}, which the program may be using"
        )))
    }

    /// How far the program's clocks must be ahead of the tracer's to go on from the commit.
    pub fn clock_shift(&self) -> Clocks {
        self.clocks.minus(Clocks::now())
    }

    /// Whether the program's clocks are the machine's, and have only run on since the commit.
    pub fn clocks_ran_on(&self) -> bool {
        let shift = self.clock_shift();
        self.ahead == Clocks::default()
            && self.boot == proc::boot()
            && shift.monotonic.max(shift.boottime) <= 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_xsave_area_is_refused_unless_the_old_processor_compacted_it() {
        let mut machine = Machine::save(Clocks::default());
        machine.binding_area -= 1;
        assert_eq!(machine.verify(true).is_ok(), machine.features.contains(&"xsavec".into()));
        machine.features.retain(|name| name != "xsavec");
        assert!(machine.verify(true).unwrap_err().to_string().contains("XSAVE"));
        assert!(machine.verify(false).is_ok());
        machine.binding_area += 1;
        assert!(machine.verify(true).is_ok());
    }

    #[test]
    fn a_missing_feature_is_named_and_a_further_one_is_welcome() {
        let mut machine = Machine::save(Clocks::default());
        machine.features.pop();
        assert!(machine.verify(true).is_ok());
        machine.features.push("avx1024".into());
        assert!(machine.verify(true).unwrap_err().to_string().contains("lacks avx1024,"));
    }
}
