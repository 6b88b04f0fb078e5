# qgraph's EBICglasso for each correlation matrix in a folder. A file is named INDEX-N.csv.
suppressMessages(library(qgraph))
for (file in list.files(commandArgs(TRUE)[1], "csv$", full.names = TRUE)) {
  n <- as.numeric(sub(".*-([0-9]+)\\.csv$", "\\1", file))
  fit <- suppressMessages(suppressWarnings(
    EBICglasso(as.matrix(read.csv(file, header = FALSE)), n, returnAllResults = TRUE)
  ))
  write.table(fit$optwi, paste0(file, ".out"), row.names = FALSE, col.names = FALSE)
}
