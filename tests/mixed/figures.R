# Writes figures.csv: what lme4, nlme and glm give for their own examples. Run it in this folder.
suppressMessages({library(lme4); library(nlme)})
plain <- function(d) as.data.frame(lapply(d, function(x) if (is.ordered(x)) factor(as.character(x)) else x))
rows <- function(name, log_likelihood, table, sds, cors = NULL) {
  figures <- list(log_likelihood = log_likelihood, estimate = table[, 1], error = table[, 2], sd = sort(sds), cor = sort(cors))
  do.call(rbind, lapply(names(figures), function(kind) {
    if (length(figures[[kind]])) data.frame(example = name, kind = kind, value = signif(unname(figures[[kind]]), 8))
  }))
}
by_lme4 <- function(name, fit) {
  parts <- as.data.frame(VarCorr(fit))
  table <- cbind(fixef(fit), sqrt(diag(as.matrix(suppressWarnings(vcov(fit, use.hessian = FALSE))))))
  rows(name, c(logLik(fit)), table, parts$sdcor[is.na(parts$var2)], parts$sdcor[!is.na(parts$var2)])
}
linear <- function(name, formula, data) {
  by_lme4(name, lmer(formula, plain(data), control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))))
}
other <- function(name, formula, data, family) {
  by_lme4(name, glmer(formula, plain(data), family, control = glmerControl("bobyqa", tolPwrss = 1e-11)))
}
by_nlme <- function(name, fit, sds) rows(name, c(logLik(fit)), summary(fit)$tTable, sds, coef(fit$modelStruct$corStruct, FALSE))
by_glm <- function(name, fit, sds = NULL) rows(name, c(if (is.null(sds)) logLik(fit) else logLik(fit, REML = TRUE)), coef(summary(fit)), sds)
ovary <- lme(follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time), Ovary, ~ 1 | Mare, corAR1())
# glmer stops short of its maximum here, and warns of that.
anger <- glmmTMB::glmmTMB(r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item), VerbAgg, binomial)
warp <- lm(breaks ~ wool * tension, warpbreaks)
found <- rbind(
  linear("sleepstudy", Reaction ~ Days + (Days | Subject), sleepstudy),
  linear("sleepstudy, uncorrelated", Reaction ~ Days + (Days || Subject), sleepstudy),
  linear("Dyestuff", Yield ~ 1 + (1 | Batch), Dyestuff),
  linear("Dyestuff2", Yield ~ 1 + (1 | Batch), Dyestuff2),
  linear("Penicillin", diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin),
  linear("Pastes", strength ~ 1 + (1 | batch / cask), Pastes),
  linear("cake", angle ~ recipe * temp + (1 | recipe:replicate), cake),
  linear("Orthodont", distance ~ age + (age | Subject), Orthodont),
  linear("Machines", score ~ Machine + (0 + Machine | Worker), Machines),
  linear("Oats", yield ~ nitro + Variety + (1 | Block / Variety), Oats),
  linear("BodyWeight", weight ~ Time * Diet + (Time | Rat), BodyWeight),
  linear("Pixel", pixel ~ day + I(day^2) + (day | Dog) + (1 | Dog:Side), Pixel),
  linear("MathAchieve", MathAch ~ SES + MEANSES + (SES | School), MathAchieve),
  linear("InstEval", y ~ service + (1 | s) + (1 | d), InstEval),
  by_nlme("Ovary", ovary, as.numeric(VarCorr(ovary)[, 2])),
  other("cbpp", cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial),
  other("grouseticks", TICKS ~ YEAR + cHEIGHT + (1 | BROOD) + (1 | LOCATION), grouseticks, poisson),
  rows("VerbAgg", c(logLik(anger)), coef(summary(anger))$cond, sapply(VarCorr(anger)$cond, attr, "stddev")),
  by_glm("warpbreaks", warp, sigma(warp)),
  by_glm("warpbreaks, counts", glm(breaks ~ wool * tension, poisson, warpbreaks))
)
write.csv(found, "figures.csv", row.names = FALSE)
