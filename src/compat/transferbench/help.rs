//! The texts that run nothing.

pub(super) const USAGE: &str = "\
Usage: TransferBench config <N>
  config: a file of tests, one of `TransferBench presets`, or one of these:
          cmdline   the words after N are one test
          dryrun    the same, listed and not run
          help      a sample file that explains the form of a test
          envvars   the environment variables
  N     : bytes for each transfer, a multiple of 4, with K, M or G if wanted [default: 256M]
          0 runs a file or a command line over a range of sizes
";

/// It is itself a file of tests.
pub(super) const SAMPLE: &str = "\
# Each line is a test: transfers that run at the same time. A transfer is
#   SOURCES EXECUTOR DESTINATIONS
# and stores the sum of its sources in each destination. Brackets and arrows are decoration.
#
# Simple form:    COUNT SUBEXECUTORS (SOURCES->EXECUTOR->DESTINATIONS)...
# Advanced form: -COUNT (SOURCES->EXECUTOR->DESTINATIONS SUBEXECUTORS BYTES)...
#
# Memory:    C pinned host      P pinned, nearest a GPU   H pageable host
#            G device           M managed                 N none
#            S storage, by its place in TB_STORAGE_PATHS
#            On AMD also B coherent, D non-coherent, K uncached host; F fine-grained, U uncached
# Executors: C CPU threads      G kernel (blocks)         D copy engine      T bulk copy
#            B batched copy     F file I/O (threads)      I NIC              N nearest NIC
# An index may be * or a list such as [0,2..3]. A line that starts with ## is echoed.

## Four blocks of GPU 0 copy within its memory
1 4 (G0->G0->G0)

## Copies to and from the host at once, each with a size of its own
-2 (C0->D0->G0 1 1M) (G0->D0->C0 1 2M)
";
