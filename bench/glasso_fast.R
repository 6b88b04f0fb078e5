# Times a warm-started glassoFast path on each matrix of a file, and writes the last estimates.
# Arguments: the file of float64 matrices, p, the threshold, the cores, then the penalties.
arguments <- commandArgs(trailingOnly = TRUE)
file <- arguments[1]
numbers <- as.numeric(arguments[-1])
p <- numbers[1]
covs <- matrix(readBin(file, "double", file.size(file) / 8), p * p)
# R would otherwise compile `path` on the clock. The work itself is in Fortran.
invisible(compiler::enableJIT(0))

path <- function(member) {
  cov <- matrix(covs[, member], p)
  fit <- list(w = diag(p), wi = diag(p))
  start <- "cold"
  for (lam in numbers[-(1:3)]) {
    fit <- glassoFast::glassoFast(
      cov, lam * (1 - diag(p)), thr = numbers[2], start = start, w.init = fit$w, wi.init = fit$wi
    )
    start <- "warm"
  }
  fit$wi
}

# A first call loads the library, which must not be timed.
glassoFast::glassoFast(diag(2), 0.1) -> ignored
parallel::mclapply(1, identity) -> ignored
started <- Sys.time()
fits <- parallel::mclapply(seq_len(ncol(covs)), path, mc.cores = numbers[3])
seconds <- as.numeric(Sys.time() - started, units = "secs")
writeBin(unlist(fits), paste0(file, ".out"))
cat(seconds)
