# Times one call of mgcv or lme4 for everyday.py: Rscript everyday.R <data.csv> <call> <repeats>
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages({library(mgcv); library(lme4)})
if (arguments[2] == "InstEval") {  # lme4 ships these data, so write them out
  write.csv(transform(InstEval, s = paste0("s", s), d = paste0("d", d)), arguments[1], row.names = FALSE)
  quit()
}
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
call <- parse(text = arguments[2])
for (repeat_ in seq_len(as.integer(arguments[3]))) {
  seconds <- system.time(suppressMessages(suppressWarnings(eval(call))))
  cat(seconds[["elapsed"]], seconds[["user.self"]] + seconds[["sys.self"]], "\n")
}
