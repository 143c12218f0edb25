//! A buffer against a model in which it is a list of fields.

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Add(Field),
    Set(Field, usize),
    Remove(FieldId, usize),
    RemoveAll(FieldId),
    Concat(Vec<Field>),
    Update(Vec<Field>),
    Keep(Vec<FieldId>),
    /// Copies the used bytes into other memory of this size, as `memcpy` and `realloc` do.
    Move(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let id = || field().prop_map(|(id, _)| id);
    prop_oneof![
        6 => field().prop_map(Step::Add),
        6 => (field(), 0..5_usize).prop_map(|(field, at)| Step::Set(field, at)),
        4 => (id(), 0..3_usize).prop_map(|(id, at)| Step::Remove(id, at)),
        1 => id().prop_map(Step::RemoveAll),
        1 => fields().prop_map(Step::Concat),
        1 => fields().prop_map(Step::Update),
        1 => prop::collection::vec(id(), 0..12).prop_map(Step::Keep),
        1 => (24..3000_usize).prop_map(Step::Move),
    ]
}

/// In order of arrival.
#[derive(Clone, Default)]
struct Model(Vec<Field>);

impl Model {
    fn places(&self, id: FieldId) -> Vec<usize> {
        (0..self.0.len()).filter(|&at| self.0[at].0 == id).collect()
    }

    fn set(&mut self, (id, value): Field, occurrence: usize) {
        while self.places(id).len() <= occurrence {
            self.0.push((id, Value::empty(id.field_type()).unwrap()));
        }
        let place = self.places(id)[occurrence];
        self.0[place].1 = value;
    }

    fn size(&self) -> usize {
        let size = |(id, value): &Field| match id.field_type() {
            FieldType::Short | FieldType::Char | FieldType::Float => 8,
            FieldType::Long | FieldType::Double => 12,
            FieldType::Ubf => 8 + value.bytes().len().next_multiple_of(8),
            _ => 8 + value.bytes().len().next_multiple_of(4),
        };
        24 + self.0.iter().map(size).sum::<usize>()
    }

    fn after(&self, step: Step, capacity: usize) -> std::result::Result<Self, ErrorKind> {
        let mut next = self.clone();
        match step {
            Step::Add(field) => next.0.push(field),
            Step::Set(field, occurrence) => next.set(field, occurrence),
            Step::Remove(id, occurrence) => {
                let place = self.places(id).get(occurrence).copied();
                next.0.remove(place.ok_or(ErrorKind::NotPresent)?);
            }
            Step::RemoveAll(id) if self.places(id).is_empty() => return Err(ErrorKind::NotPresent),
            Step::RemoveAll(id) => next.0.retain(|field| field.0 != id),
            Step::Concat(fields) => next.0.extend(fields),
            Step::Update(fields) => {
                for (at, field) in fields.iter().enumerate() {
                    let earlier = fields[..at].iter().filter(|other| other.0 == field.0);
                    next.set(field.clone(), earlier.count());
                }
            }
            Step::Keep(ids) => next.0.retain(|field| ids.contains(&field.0)),
            Step::Move(size) if size < self.size() => return Err(ErrorKind::NotFielded),
            Step::Move(_) => {}
        }
        let fits = next.size() <= capacity;
        fits.then_some(next).ok_or(ErrorKind::NoSpace)
    }

    fn check(&self, buffer: Ubf) {
        buffer.check().unwrap();
        assert_eq!(buffer.header().used, self.size());
        check_alignment(buffer);
        let mut sorted = self.0.clone();
        sorted.sort_by_key(|(id, _)| id.code());
        assert_eq!(buffer.values().collect::<Result<Vec<_>>>().unwrap(), sorted);
        let mut cursor = None;
        for (id, value) in &sorted {
            let (found, occurrence, walked) = buffer.after(cursor).unwrap().unwrap();
            cursor = Some((found, occurrence));
            assert_eq!(walked, value.bytes());
            assert_eq!(
                (found, &buffer.get(found, occurrence).unwrap()),
                (*id, value)
            );
            let places = self.places(*id);
            assert_eq!(buffer.occurrences(*id), places.len());
            let first_equal = places.iter().position(|&at| self.0[at].1 == *value);
            let is_equal = |other: &Value| Ok(other.compare(value, 0.0)?.is_eq());
            assert_eq!(buffer.find(*id, is_equal).ok(), first_equal);
        }
        assert_eq!(buffer.after(cursor).unwrap(), None);
        // However it came about, the same content is the same bytes, with nothing old in them.
        assert_eq!(buffer.to_message().unwrap(), build(&self.0));
    }
}

fn apply(memory: &mut Vec<u8>, step: &Step) -> Result<()> {
    let before = memory.clone();
    let present = || Ubf::open(&before);
    let mut buffer = UbfMut::open(memory)?;
    let built = match step {
        Step::Add((id, value)) => return buffer.add(*id, value),
        Step::Set((id, value), occurrence) => return buffer.set(*id, *occurrence, value),
        Step::Remove(id, occurrence) => return buffer.remove(*id, *occurrence),
        Step::RemoveAll(id) => return buffer.remove_all(*id),
        Step::Concat(fields) => present()?.concatenated(Ubf::open(&build(fields))?),
        Step::Update(fields) => present()?.updated(Ubf::open(&build(fields))?),
        Step::Keep(ids) => present()?.projected(|id| ids.contains(&id)),
        Step::Move(size) => {
            let mut moved = before[..buffer.view().header().used].to_vec();
            moved.resize(*size, 0xee);
            UbfMut::open(&mut moved)?;
            *memory = moved;
            return Ok(());
        }
    };
    buffer.assign(Ubf::open(&built?)?)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_buffer_does_what_the_model_does(
        capacity in 24..2000_usize,
        ballast in ballast(),
        steps in prop::collection::vec(step(), 1..50),
    ) {
        let extra = ballast.as_ref().map_or(0, |(_, value)| value.bytes().len());
        let (mut memory, mut model) = (vec![0xee; capacity + extra], Model::default());
        UbfMut::init(&mut memory).unwrap();
        for step in ballast.into_iter().map(Step::Add).chain(steps) {
            let step = match step {
                Step::Move(size) => Step::Move(size + extra),
                step => step,
            };
            let before = memory.clone();
            let outcome = apply(&mut memory, &step).map_err(|error| error.kind);
            match model.after(step, before.len()) {
                Ok(next) => {
                    prop_assert_eq!(outcome, Ok(()));
                    model = next;
                }
                Err(kind) => prop_assert_eq!((outcome, &memory), (Err(kind), &before)),
            }
            model.check(Ubf::open(&memory).unwrap());
        }
    }

    #[test]
    fn the_needed_size_is_enough(fields in fields()) {
        let total_len = fields.iter().map(|(_, value)| value.bytes().len()).sum();
        prop_assert!(size_for(fields.len(), total_len).unwrap() >= build(&fields).len());
    }

    #[test]
    fn buffers_are_in_one_order(first in fields(), second in fields()) {
        let (first, second) = (build(&first), build(&second));
        let order = |a, b| Ubf::open(a).unwrap().compare(Ubf::open(b).unwrap(), 0.0).unwrap();
        prop_assert!(order(&first, &first).is_eq());
        prop_assert_eq!(order(&first, &second).is_eq(), first == second);
        prop_assert_eq!(order(&first, &second), order(&second, &first).reverse());
    }
}

#[test]
fn a_table_that_is_filled_row_by_row_equals_one_that_is_built_at_once() {
    let row = |number: usize| {
        let name = Value::string(&b"abcdefghijk"[number % 11..]);
        let item = build(&[(id("TOTAL"), Value::long(number as i64))]);
        [
            (id("NAME"), name),
            (id("TOTAL"), Value::long(number as i64)),
            (id("COUNT"), Value::short(number as i16)),
            (id("ITEM"), Value::nested(Ubf::open(&item).unwrap())),
        ]
    };
    let fields: Vec<_> = (0..5000).flat_map(row).collect();
    let whole = build(&fields);
    let mut memory = vec![0; whole.len()];
    let mut buffer = UbfMut::init(&mut memory).unwrap();
    let mut merges = 0;
    for (at, (id, value)) in fields.iter().enumerate() {
        let tail = buffer.view().header().tail();
        buffer.set(*id, at / 4, value).unwrap();
        merges += usize::from(buffer.view().header().tail().count <= tail.count);
        assert_eq!(&buffer.view().get(*id, at / 4).unwrap(), value);
    }
    assert_eq!(buffer.view().compact(), whole);
    // Each of these moves the whole buffer, and most are of a small one.
    assert!(merges < fields.len() / 30, "{merges}");
}

#[test]
fn a_far_occurrence_is_refused_without_being_counted_to() {
    let mut memory = [0; 100];
    let mut buffer = UbfMut::init(&mut memory).unwrap();
    let refusal = buffer.set(id("TOTAL"), usize::MAX, &Value::long(1));
    assert_eq!(refusal.unwrap_err().kind, ErrorKind::NoSpace);
}
