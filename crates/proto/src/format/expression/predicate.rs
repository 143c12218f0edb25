//! Tests in three-valued logic, over every value of their subject.

use super::{
    Source,
    compare::Comparable,
    tree::{Node, Predicate, Scalar},
};

/// `None` is unknown.
type Truth = Option<bool>;

impl<F> Predicate<F> {
    pub(super) fn test<S: Source<F>>(
        &self,
        subjects: &[Scalar],
        source: &S,
    ) -> Result<Truth, S::Error> {
        Ok(match self {
            Self::IsNotNull => Some(subjects.iter().any(|value| !matches!(value, Scalar::Null))),
            Self::Like(pattern) => any(subjects, |value| Some(pattern.matches(&value.text()?))),
            Self::BeginsWith(parts) => has_part(subjects, parts, source, <[u8]>::starts_with)?,
            Self::EndsWith(parts) => has_part(subjects, parts, source, <[u8]>::ends_with)?,
            Self::Between(bounds) => {
                let bounds = [bounds[0].value(source)?, bounds[1].value(source)?];
                let [low, high] = bounds.each_ref().map(Comparable::new);
                any(subjects, |value| {
                    let value = Comparable::new(value)?;
                    let below = low.as_ref().map(|low| value.order(low).is_lt());
                    let above = high.as_ref().map(|high| value.order(high).is_gt());
                    or(below, above).map(|outside| !outside)
                })
            }
            Self::Compare(comparison, alternatives) => {
                let (left, left_is_known) = comparables(subjects);
                any_alternative(alternatives, |alternative| {
                    let values = alternative.values(source)?;
                    let (right, right_is_known) = comparables(&values);
                    let holds = comparison.holds_for_some(&left, &right);
                    Ok::<_, S::Error>((holds || left_is_known && right_is_known).then_some(holds))
                })?
            }
        })
    }
}

fn or(left: Truth, right: Truth) -> Truth {
    match (left, right) {
        (Some(true), _) | (_, Some(true)) => Some(true),
        _ => left.and(right),
    }
}

/// No values at all are as one NULL.
fn any(values: &[Scalar], test: impl Fn(&Scalar) -> Truth) -> Truth {
    values.iter().map(test).reduce(or)?
}

fn any_alternative<F, E>(
    alternatives: &[Node<F>],
    test: impl Fn(&Node<F>) -> Result<Truth, E>,
) -> Result<Truth, E> {
    let mut truth = Some(false);
    for alternative in alternatives {
        truth = or(truth, test(alternative)?);
        if truth == Some(true) {
            break;
        }
    }
    Ok(truth)
}

fn has_part<F, S: Source<F>>(
    subjects: &[Scalar],
    parts: &[Node<F>],
    source: &S,
    has: fn(&[u8], &[u8]) -> bool,
) -> Result<Truth, S::Error> {
    any_alternative(parts, |part| {
        let part = part.value(source)?;
        let test = |part: &[u8]| any(subjects, |value| Some(has(&value.text()?, part)));
        Ok(part.text().as_deref().and_then(test))
    })
}

/// The values that can be compared, and whether there are some and no others.
fn comparables<'a>(values: &'a [Scalar]) -> (Vec<Comparable<'a>>, bool) {
    let known: Vec<_> = values.iter().filter_map(Comparable::new).collect();
    let is_all = !known.is_empty() && known.len() == values.len();
    (known, is_all)
}
