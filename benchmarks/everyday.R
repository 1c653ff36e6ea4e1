# Times one call of mgcv or lme4 for everyday.py: Rscript everyday.R <data.csv> <call> <repeats>
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages({library(mgcv); library(lme4)})
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
call <- parse(text = arguments[2])
for (repeat_ in seq_len(as.integer(arguments[3]))) {
  seconds <- system.time(suppressMessages(suppressWarnings(eval(call))))
  cat(seconds[["elapsed"]], seconds[["user.self"]] + seconds[["sys.self"]], "\n")
}
