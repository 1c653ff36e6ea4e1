# The peers' side of accuracy.py.
#   Rscript accuracy.R <data.csv> <R expression for a table>      writes that table
#   Rscript accuracy.R <data.csv> <call> <predictions.csv>        predicts each fold from the others
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages({library(mgcv); library(lme4); library(splines)})
if (length(arguments) == 2) {
  write.csv(eval(parse(text = arguments[2])), arguments[1], row.names = FALSE)
  quit()
}
whole <- read.csv(arguments[1], stringsAsFactors = TRUE)

by_gam <- function(fit, held) {
  predicted <- predict(fit, whole[held, ], se.fit = TRUE)
  cbind(predicted$fit, sqrt(predicted$se.fit^2 + fit$sig2))
}

# The variance comes from the mixed model equations, at the fit's variance parameters.
by_lmer <- function(fit, held) {
  parts <- lFormula(formula(fit), whole)
  root <- parts$reTrms$Lambdat
  root@x <- getME(fit, "theta")[parts$reTrms$Lind]
  columns <- cbind(t(as.matrix(root %*% parts$reTrms$Zt)), parts$X)
  precision <- crossprod(columns[!held, ]) + diag(rep(1:0, c(nrow(root), ncol(parts$X))))
  leverage <- colSums(t(columns[held, ]) * solve(precision, t(columns[held, ])))
  cbind(predict(fit, whole[held, ], allow.new.levels = TRUE), sigma(fit) * sqrt(1 + leverage))
}

found <- data.frame(mean = NA * whole$fold, sd = NA)
for (fold in unique(whole$fold)) {
  held <- whole$fold == fold
  data <- whole[!held, ]
  fit <- suppressMessages(suppressWarnings(eval(parse(text = arguments[2]))))
  found[held, ] <- if (inherits(fit, "gam")) by_gam(fit, held) else by_lmer(fit, held)
}
write.csv(found, arguments[3], row.names = FALSE)
